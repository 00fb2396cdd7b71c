"""Evaluate language models on many datasets, as an Apache Airflow provider."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow_compass.version import __version__

if TYPE_CHECKING:
    from airflow_compass.api import run
    from airflow_compass.environments.decorator import tool
    from airflow_compass.errors import CompassError
    from airflow_compass.leaderboard.frames import Leaderboard
    from airflow_compass.operators import DLCRunner, EvalTaskGroup, KubernetesRunner, SlurmRunner
    from airflow_compass.spec import Spec

__all__ = [
    "CompassError",
    "DLCRunner",
    "EvalTaskGroup",
    "KubernetesRunner",
    "Leaderboard",
    "SlurmRunner",
    "Spec",
    "__version__",
    "run",
    "tool",
]

# Each name is imported on first use, because Airflow imports this package while it is itself still being imported.
_MODULE_OF_NAME = {
    "CompassError": "errors",
    "DLCRunner": "operators",
    "EvalTaskGroup": "operators",
    "KubernetesRunner": "operators",
    "Leaderboard": "leaderboard.frames",
    "SlurmRunner": "operators",
    "Spec": "spec",
    "run": "api",
    "tool": "environments.decorator",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)
