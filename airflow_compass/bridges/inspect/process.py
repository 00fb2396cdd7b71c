"""Starts Inspect's process without our keys, and has it load a task."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow_compass.bridges.calling import find_python, tool_variables
from airflow_compass.environments.worker_process import Worker, WorkerProcess
from airflow_compass.spec import Section
from airflow_compass.spec.base import Generation

SANDBOXES_VARIABLE = "COMPASS_INSPECT_SANDBOXES"

_PASSED_VARIABLE = "COMPASS_INSPECT_VARIABLES"
_START = "import sys; sys.path.append(sys.argv[1]); from inside.main import main; sys.path.pop(); main()"
_HARMLESS_VARIABLES = {
    *("PATH", "HOME", "USER", "TMPDIR", "TZ", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "OMP_NUM_THREADS"),
    *("PYTHONHASHSEED", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
    *("XDG_CACHE_HOME", "XDG_DATA_HOME", "INSPECT_EVALS_CACHE_DIR", "TIKTOKEN_CACHE_DIR", "NLTK_DATA"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"),
    *("DOCKER_HOST", "DOCKER_CONTEXT"),
}
_FIXED_VARIABLES = {
    # Inspect would read keys from any .env file in the working folder or above it.
    "PYTHON_DOTENV_DISABLED": "1",
    "INSPECT_DISPLAY": "none",
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "DO_NOT_TRACK": "1",
}


class TaskSettings(Section):
    """The `settings` of a planned environment."""

    target: str
    """`package/task`, `file.py` or `file.py@task`."""
    arguments: dict[str, Any]
    version: dict[str, Any] = {}  # noqa: RUF012
    """What `load` answered in `plan`."""
    metrics: list[str] = []  # noqa: RUF012
    generation: Generation = Generation()
    """The dataset's own settings in the spec, which override the task's."""
    sandboxes: list[str] = []  # noqa: RUF012
    max_samples: int | None = None
    """The most samples that the task lets run at once."""

    @property
    def file(self) -> str | None:
        path = self.target.rpartition("@")[0] if ".py@" in self.target else self.target
        return path if path.endswith(".py") else None


def inspect_worker() -> Worker:
    """Return the worker, not yet started. Raises `InputError` if Inspect is not installed."""
    python = find_python("inspect", "inspect_ai")
    command = [python, "-P", "-c", _START, str(Path(__file__).parent)]
    return Worker(command, name="Inspect", variables=_without_keys(tool_variables(python)))


def request_load(process: WorkerProcess, settings: TaskSettings) -> dict[str, Any]:
    return process.request(
        {"action": "load", "target": settings.target, "arguments": settings.arguments, "is_file": bool(settings.file)}
    )


def declared_sandboxes() -> list[str]:
    """Return the kinds of sandbox that the user says this machine has."""
    return _listed(SANDBOXES_VARIABLE)


def _without_keys(variables: Mapping[str, str]) -> dict[str, str]:
    wanted = _listed(_PASSED_VARIABLE)
    passed = {name: value for name, value in variables.items() if name.upper() in _HARMLESS_VARIABLES or name in wanted}
    return passed | _FIXED_VARIABLES


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()
