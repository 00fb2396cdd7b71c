"""The runners of batch systems, by name."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from airflow_compass.errors import InputError, suggest
from airflow_compass.runners.runner import Runner

CLUSTERS = {
    "dlc": "airflow_compass.runners.dlc:Dlc",
    "slurm": "airflow_compass.runners.slurm:Slurm",
}
"""Where each runner's class is. It is imported only when it is used."""


def open_cluster(name: str, settings: Mapping[str, Any]) -> Runner[Any]:
    """Make the runner that is registered under a name.

    Args:
        name: A key of `CLUSTERS`.
        settings: The keyword arguments of its class.

    Raises:
        InputError: If the name is unknown, or the settings do not fit.
    """
    if name not in CLUSTERS:
        raise InputError(f"There is no runner {name!r}. {suggest(name, CLUSTERS)}")
    runner_class = pkgutil.resolve_name(CLUSTERS[name])
    try:
        inspect.signature(runner_class).bind(**settings)
    except TypeError as error:
        raise InputError(f"The settings do not fit the runner {name!r}: {error}.") from None
    runner: Runner[Any] = runner_class(**settings)
    return runner
