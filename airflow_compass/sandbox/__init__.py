"""Running a model-written program where it can reach nothing of the user's."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from airflow_compass.errors import InputError, UnavailableError
from airflow_compass.sandbox.walls import landlock_version, supports_filter

Language = Literal["python", "javascript", "bash"]

VARIABLE = "COMPASS_SANDBOX"

_HERE = Path(__file__).parent
_KINDS = ("landlock", "bubblewrap", "none")
_PROGRAMS = {"javascript": "node", "bash": "bash"}
# Not all of /usr, where images often keep the user's own project.
_SYSTEM = (
    "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/share/nodejs /usr/share/zoneinfo /usr/local/lib "
    "/etc/ld.so.cache /etc/alternatives /etc/ssl/openssl.cnf"
)
_PYTHON_RUNNER = """
import json, os, site, sys
with open("program") as file:
    parts, libraries, token = json.load(file)
sys.path += libraries
os.remove("program")
site.setquit()
module = sys.modules["program"] = type(sys)("program")
write, leave = os.write, os._exit
for part in parts:
    exec(compile(part, "program", "exec"), vars(module))
write(1, token.encode())
leave(0)
"""
_SUPERVISOR_SECONDS = 120


@dataclass(frozen=True)
class Limits:
    seconds: float = 5
    """Of processor time, over all its processes."""
    memory: int = 2**30
    tasks: int = 64
    """Processes and threads at a time."""
    output: int = 2**24
    """Bytes, printed and in files together."""


@dataclass(frozen=True)
class Program:
    language: Language
    parts: tuple[str, ...]
    """Run one after another in one scope. The last holds the tests."""


def run_program(program: Program, limits: Limits) -> str | None:
    """None if it ran to its end, else what stopped it. Raises UnavailableError if the sandbox itself fails."""
    kind, interpreter = sandbox_kind(), _interpreter(program.language)
    # Printed after the tests, so that a program cannot pass by exiting early.
    token = secrets.token_hex(16)
    try:
        with tempfile.TemporaryDirectory(prefix="compass-", ignore_cleanup_errors=True) as folder:
            arguments, text = _source(program, token)
            Path(folder, "program").write_text(text, encoding="utf-8", errors="replace")
            readable = [*_readable(), interpreter]
            job = {"command": [interpreter, *arguments], "readable": readable, "kind": kind, "token": token}
            # V8 reserves far more address space than it uses.
            job |= {"reserves": program.language == "javascript", **asdict(limits)}  # type: ignore[dict-item]
            command = [_interpreter("python"), "-I", "-S", str(_HERE / "supervisor.py")]
            done = subprocess.run(
                [*(_bubblewrap(readable, folder) if kind == "bubblewrap" else ()), *command],
                input=json.dumps(job),
                cwd=folder,
                env={key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"},
                capture_output=True,
                text=True,
                timeout=_SUPERVISOR_SECONDS + 30 * limits.seconds,
                check=False,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"The sandbox ({kind}) failed: {error}") from None
    if done.returncode:
        raise UnavailableError(
            f"The sandbox ({kind}) failed with status {done.returncode}: {done.stderr.strip()[-300:]}"
        )
    problem: str | None = json.loads(done.stdout)
    return problem


def require_sandbox(language: Language) -> None:
    """Raise unless an empty program passes, since otherwise every answer would look wrong."""
    if problem := run_program(Program(language, ("",)), Limits()):
        raise UnavailableError(f"The sandbox cannot run even an empty {language} program: {problem}")


def sandbox_kind() -> str:
    chosen = os.environ.get(VARIABLE) or None
    if chosen not in (None, *_KINDS):
        raise InputError(f"{VARIABLE} is {chosen!r}. Set it to one of {', '.join(_KINDS)}, or unset it.")
    if chosen == "none":
        return chosen
    if supports_filter():
        if chosen != "bubblewrap" and landlock_version():
            return "landlock"
        if chosen != "landlock" and shutil.which("bwrap"):
            return "bubblewrap"
    raise InputError(
        "Model-written programs need a sandbox, and this machine offers none. It takes Linux on x86-64 or Arm64, with "
        "Landlock (kernel 5.13) or else bubblewrap. To run them unprotected, on a machine that holds nothing of "
        f"value, set {VARIABLE}=none."
    )


def _source(program: Program, token: str) -> tuple[list[str], str]:
    if program.language == "python":
        return ["-s", "-S", "-P", "-B", "-c", _PYTHON_RUNNER], json.dumps([program.parts, _libraries(), token])
    text = "\n".join(program.parts)
    if program.language == "bash":
        return ["program"], f"{text}\n[ $? = 0 ] && echo {token}\n"
    # console.assert only prints.
    opening = "console.assert = (ok) => { if (!ok) throw new Error('Assertion failed'); };"
    return ["program"], f"{opening}\n{text}\n;require('fs').writeSync(1, '{token}');\n"


def _interpreter(language: Language) -> str:
    found = sys.executable if language == "python" else shutil.which(_PROGRAMS[language])
    if not found:
        raise InputError(f"Scoring {language} needs {_PROGRAMS[language]} on the PATH. Install it.")
    return os.path.realpath(found)


def _libraries() -> list[str]:
    return [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]


@cache
def _readable() -> list[str]:
    own = [str(Path(sys.base_prefix, "lib").resolve()), _interpreter("python"), *_libraries()]
    return [path for path in dict.fromkeys([*_SYSTEM.split(), *own]) if Path(path).exists()]


def _bubblewrap(readable: list[str], folder: str) -> list[str]:
    binds = [word for path in dict.fromkeys([*readable, str(_HERE)]) for word in ("--ro-bind", path, path)]
    walls = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--proc", "/proc"]
    devices = [word for name in ("null", "zero", "urandom") for word in ("--dev-bind", f"/dev/{name}", f"/dev/{name}")]
    own = ["--bind", folder, folder, "--chdir", folder, "--remount-ro", "/"]
    return [shutil.which("bwrap") or "bwrap", *walls, *devices, *binds, *own]
