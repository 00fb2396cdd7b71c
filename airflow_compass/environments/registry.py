"""Finding the class that plays a planned environment."""

from pkgutil import resolve_name

from airflow_compass.environments.base import Environment
from airflow_compass.records import PlannedEnvironment

_KINDS = {
    "class": "airflow_compass.environments.user_class:ClassEnvironment",
    "bfcl": "airflow_compass.bridges.bfcl.environment:BfclEnvironment",
    "inspect": "airflow_compass.bridges.inspect.environment:InspectEnvironment",
}


def open_environment(planned: PlannedEnvironment) -> Environment:
    """Make the environment that a plan has pinned."""
    environment: Environment = resolve_name(_KINDS[planned.kind])(planned)
    return environment
