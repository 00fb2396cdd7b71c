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
from airflow_compass.sandbox.confinement import landlock_version, supports_filter

Language = Literal["python", "javascript", "bash"]

_KIND_VARIABLE = "COMPASS_SANDBOX"

_HERE = Path(__file__).parent
_KINDS = ("landlock", "bubblewrap", "none")
_INTERPRETERS = {"javascript": "node", "bash": "bash"}
# Not all of /usr, where images often keep the user's own project.
_SYSTEM_PATHS = (
    "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/share/nodejs /usr/share/zoneinfo /usr/local/lib "
    "/etc/ld.so.cache /etc/alternatives /etc/ssl/openssl.cnf"
)
# It keeps its own references to os.write and os._exit, which the program could replace.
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
# The supervisor enforces the limits. These only catch a supervisor that is stuck.
_SUPERVISOR_SECONDS = 120
_SUPERVISOR_CLOCK_FACTOR = 30


@dataclass(frozen=True)
class Limits:
    """What one program may use."""

    seconds: float = 5
    """Processor time, over all its processes."""
    memory: int = 2**30
    """Bytes, over all its processes."""
    tasks: int = 64
    """Processes and threads at a time."""
    output: int = 2**24
    """Bytes, printed and in files together."""


@dataclass(frozen=True)
class Program:
    """Source code in parts, which run one after another in one scope. The last holds the tests."""

    language: Language
    parts: tuple[str, ...]


def run_program(program: Program, limits: Limits) -> str | None:
    """Run a program in the sandbox, in an empty folder of its own.

    Args:
        program: The code, with its tests.
        limits: What it may use.

    Returns:
        None if it ran to its end. Otherwise what stopped it, such as its error or "It timed out."

    Raises:
        InputError: If this machine has no sandbox, or no interpreter for the language.
        UnavailableError: If the sandbox itself fails, which says nothing about the program.
    """
    kind = sandbox_kind()
    try:
        with tempfile.TemporaryDirectory(prefix="compass-", ignore_cleanup_errors=True) as folder:
            supervisor = _run_supervisor(program, limits, kind=kind, folder=folder)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"The sandbox ({kind}) failed: {error}") from None
    if supervisor.returncode:
        raise UnavailableError(
            f"The sandbox ({kind}) failed with status {supervisor.returncode}: {supervisor.stderr.strip()[-300:]}"
        )
    problem: str | None = json.loads(supervisor.stdout)
    return problem


def require_sandbox(language: Language) -> None:
    """Raise unless an empty program passes, since otherwise every answer would look wrong."""
    if problem := run_program(Program(language, ("",)), Limits()):
        raise UnavailableError(f"The sandbox cannot run even an empty {language} program: {problem}")


def sandbox_kind() -> str:
    """Return the kind of sandbox that COMPASS_SANDBOX asks for, or else the best that this machine offers."""
    requested = os.environ.get(_KIND_VARIABLE)
    if requested and requested not in _KINDS:
        raise InputError(f"{_KIND_VARIABLE} is {requested!r}. Set it to one of {', '.join(_KINDS)}, or unset it.")
    if requested == "none":
        return requested
    if supports_filter():
        if requested != "bubblewrap" and landlock_version():
            return "landlock"
        if requested != "landlock" and shutil.which("bwrap"):
            return "bubblewrap"
    raise InputError(
        "Model-written programs need a sandbox, and this machine offers none. It takes Linux on x86-64 or Arm64, with "
        "Landlock (kernel 5.13) or else bubblewrap. To run them unprotected, on a machine that holds nothing of "
        f"value, set {_KIND_VARIABLE}=none."
    )


def _run_supervisor(program: Program, limits: Limits, *, kind: str, folder: str) -> subprocess.CompletedProcess[str]:
    interpreter = _interpreter(program.language)
    # The program prints this after its tests, so that it cannot pass by exiting early.
    token = secrets.token_hex(16)
    arguments, source = _arguments_and_source(program, token)
    Path(folder, "program").write_text(source, encoding="utf-8", errors="replace")
    readable = [*_readable_paths(), interpreter]
    settings = {
        "command": [interpreter, *arguments],
        "readable": readable,
        "kind": kind,
        "token": token,
        # V8 reserves far more address space than it uses.
        "reserves_address_space": program.language == "javascript",
        **asdict(limits),
    }
    command = [_interpreter("python"), "-I", "-S", str(_HERE / "supervisor.py")]
    if kind == "bubblewrap":
        command = [*_bubblewrap_command(readable, folder), *command]
    return subprocess.run(
        command,
        input=json.dumps(settings),
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        capture_output=True,
        text=True,
        timeout=_SUPERVISOR_SECONDS + _SUPERVISOR_CLOCK_FACTOR * limits.seconds,
        check=False,
    )


def _arguments_and_source(program: Program, token: str) -> tuple[list[str], str]:
    """Return the interpreter's arguments, and the content of the file named "program" that they run."""
    if program.language == "python":
        return ["-s", "-S", "-P", "-B", "-c", _PYTHON_RUNNER], json.dumps([program.parts, _package_folders(), token])
    code = "\n".join(program.parts)
    if program.language == "bash":
        return ["program"], f"{code}\n[ $? = 0 ] && echo {token}\n"
    # Node's own console.assert only prints.
    strict_assert = "console.assert = (ok) => { if (!ok) throw new Error('Assertion failed'); };"
    return ["program"], f"{strict_assert}\n{code}\n;require('fs').writeSync(1, '{token}');\n"


def _interpreter(language: Language) -> str:
    path = sys.executable if language == "python" else shutil.which(_INTERPRETERS[language])
    if not path:
        raise InputError(f"Scoring {language} needs {_INTERPRETERS[language]} on the PATH. Install it.")
    return os.path.realpath(path)


def _package_folders() -> list[str]:
    return [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]


@cache
def _readable_paths() -> list[str]:
    python_paths = [str(Path(sys.base_prefix, "lib").resolve()), _interpreter("python"), *_package_folders()]
    return [path for path in dict.fromkeys([*_SYSTEM_PATHS.split(), *python_paths]) if Path(path).exists()]


def _bubblewrap_command(readable: list[str], folder: str) -> list[str]:
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
    command += ["--cap-drop", "ALL", "--proc", "/proc"]
    for device in ("/dev/null", "/dev/zero", "/dev/urandom"):
        command += ["--dev-bind", device, device]
    for path in dict.fromkeys([*readable, str(_HERE)]):
        command += ["--ro-bind", path, path]
    return [*command, "--bind", folder, folder, "--chdir", folder, "--remount-ro", "/"]
