"""Freezes the stored data and the public names of a release, so that tests/release can check later commits.

    python -m scripts.freeze_release COMMIT

It runs the specs in tests/release/COMMIT/evals, and writes the other files of tests/release/COMMIT. Runs store
absolute paths, so it works in /srv/evals, which must not exist yet.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.release.server import hanging_after, serve

ROOT = Path(__file__).parents[1]
SCRATCH = Path("/srv/evals")
REPLIES_BEFORE_THE_KILL = 25
_COMPASS = (sys.executable, "-m", "airflow_compass")
_PRINT_LEADERBOARD = """
from airflow_compass import Leaderboard
print(Leaderboard(database="sqlite:///work/leaderboard.db").scores().to_json(orient="records", date_format="iso"))
"""
_CODE_BLOCK = re.compile(r"^```(yaml|python|sh)(?: title=[^\n]*)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
_PRINT_SURFACE = "from tests.release.surface import surface; print(*surface(), sep='\\n')"


class Release:
    """Runs the code of a released commit, which is unpacked in `source`."""

    def __init__(self, source: Path) -> None:
        variables = {"PYTHONPATH": f"{source}{os.pathsep}{ROOT}", "AIRFLOW_HOME": str(source / "home")}
        self.environment = os.environ | variables

    def python(self, code: str) -> str:
        return subprocess.check_output([sys.executable, "-c", code], cwd=SCRATCH, env=self.environment, text=True)

    def compass(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [*_COMPASS, *arguments]
        return subprocess.run(command, cwd=SCRATCH, env=self.environment, capture_output=True, text=True)


def freeze(commit: str, source: Path) -> None:
    frozen = ROOT / "tests/release" / commit
    release = Release(source)
    shutil.copytree(frozen / "evals", SCRATCH)
    assert release.python("import airflow_compass; print(airflow_compass.__file__)").startswith(str(source))

    with serve():
        runs = {name: _record_finished_run(release, f"{name}.yaml") for name in ("gated", "held", "judged")}
    runs["killed"] = _record_killed_run(release)
    release.compass("leaderboard", "work", "--rebuild").check_returncode()
    expected = {"runs": runs, "leaderboard": json.loads(release.python(_PRINT_LEADERBOARD))}

    shutil.copytree(SCRATCH / "work", frozen / "work")
    shutil.copytree(source / "dags", frozen / "dags")
    (frozen / "expected.json").write_text(json.dumps(expected) + "\n")
    (frozen / "surface.txt").write_text(release.python(_PRINT_SURFACE))
    (frozen / "examples.json").write_text(json.dumps(_documented_examples(source), indent=1) + "\n")


def _record_finished_run(release: Release, spec: str) -> dict[str, object]:
    status = release.compass("run", spec, "-w", "work").returncode
    samples = [json.loads(line) for line in release.compass("samples", "work").stdout.splitlines()]
    table = release.compass("summary", "work").stdout.partition("\n\n")[0]
    return {"run": _latest_run(), "status": status, "table": table, "samples": samples}


def _record_killed_run(release: Release) -> dict[str, object]:
    respond, is_hanging = hanging_after(REPLIES_BEFORE_THE_KILL)
    command = [*_COMPASS, "run", "killed.yaml", "-w", "work"]
    with serve(respond), subprocess.Popen(command, cwd=SCRATCH, env=release.environment) as process:
        assert is_hanging.wait(120)
        process.kill()
    return {"run": _latest_run(), "replies": REPLIES_BEFORE_THE_KILL}


def _latest_run() -> str:
    return max((SCRATCH / "work").glob("2*")).name


def _documented_examples(source: Path) -> list[dict[str, str]]:
    return [
        {"page": page.name, "language": language, "text": text}
        for page in [source / "README.md", *sorted(source.glob("docs/**/*.md"))]
        for language, text in _CODE_BLOCK.findall(page.read_text())
    ]


def main(commit: str) -> None:
    if SCRATCH.exists():
        sys.exit(f"{SCRATCH} is in the way. Move it.")
    with tempfile.TemporaryDirectory() as folder:
        released_paths = ("airflow_compass", "dags", "docs", "README.md")
        archive = subprocess.check_output(["git", "archive", commit, *released_paths], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        try:
            freeze(commit, Path(folder))
        finally:
            shutil.rmtree(SCRATCH, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
