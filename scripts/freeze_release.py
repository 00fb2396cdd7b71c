"""Have a released commit write the test data that holds later ones to its formats and names.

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
STAGE = Path("/srv/evals")
REPLIES_BEFORE_THE_KILL = 25
_COMPASS = (sys.executable, "-m", "airflow_compass")
_BOARD = """
from airflow_compass import Leaderboard
print(Leaderboard(database="sqlite:///work/leaderboard.db").scores().to_json(orient="records", date_format="iso"))
"""
_SURFACE = "from tests.release.surface import surface; print(*surface(), sep='\\n')"


def freeze(commit: str, source: Path) -> None:
    frozen = ROOT / "tests/release" / commit
    environment = os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{ROOT}", "AIRFLOW_HOME": str(source / "home")}

    def python(code: str) -> str:
        return subprocess.check_output([sys.executable, "-c", code], cwd=STAGE, env=environment, text=True)

    def compass(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*_COMPASS, *arguments], cwd=STAGE, env=environment, capture_output=True, text=True)

    def latest_run() -> str:
        return max((STAGE / "work").glob("2*")).name

    shutil.copytree(frozen / "evals", STAGE)
    assert python("import airflow_compass; print(airflow_compass.__file__)").startswith(str(source))
    runs = {}
    with serve():
        for name in ("gated", "held", "judged"):
            status = compass("run", f"{name}.yaml", "-w", "work").returncode
            samples = [json.loads(line) for line in compass("samples", "work").stdout.splitlines()]
            table = compass("summary", "work").stdout.partition("\n\n")[0]
            runs[name] = {"run": latest_run(), "status": status, "table": table, "samples": samples}
    respond, silent = hanging_after(REPLIES_BEFORE_THE_KILL)
    with serve(respond):
        command = [*_COMPASS, "run", "killed.yaml", "-w", "work"]
        with subprocess.Popen(command, cwd=STAGE, env=environment) as process:
            assert silent.wait(120)
            process.kill()
    runs["killed"] = {"run": latest_run(), "replies": REPLIES_BEFORE_THE_KILL}
    compass("leaderboard", "work", "--rebuild").check_returncode()
    expected = {"runs": runs, "leaderboard": json.loads(python(_BOARD))}

    shutil.copytree(STAGE / "work", frozen / "work")
    shutil.copytree(source / "dags", frozen / "dags")
    (frozen / "expected.json").write_text(json.dumps(expected) + "\n")
    (frozen / "surface.txt").write_text(python(_SURFACE))
    (frozen / "examples.json").write_text(json.dumps(_examples(source), indent=1) + "\n")


def _examples(source: Path) -> list[dict[str, str]]:
    return [
        {"page": page.name, "language": language, "text": text}
        for page in [source / "README.md", *sorted(source.glob("docs/*.md"))]
        for language, text in re.findall(r"^```(yaml|python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)
    ]


if __name__ == "__main__":
    if STAGE.exists():
        sys.exit(f"{STAGE} is in the way. Move it.")
    with tempfile.TemporaryDirectory() as folder:
        released = ("airflow_compass", "dags", "docs", "README.md")
        archive = subprocess.check_output(["git", "archive", sys.argv[1], *released], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        try:
            freeze(sys.argv[1], Path(folder))
        finally:
            shutil.rmtree(STAGE, ignore_errors=True)
