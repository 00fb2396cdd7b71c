"""The leaderboard in Airflow's UI. Every Airflow component imports this, so the app is built at its first request."""

from collections.abc import Collection
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from airflow.plugins_manager import AirflowPlugin

from airflow_compass.settings import URL_PREFIX, airflow_url, open_index

# No DAG can have this id, so only a permission on all DAGs covers it.
_NO_DAG = "<outside airflow>"


class LeaderboardApp:
    """An ASGI app that builds the leaderboard's app at its first request, and passes all requests on to it."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from starlette.concurrency import run_in_threadpool

        app = await run_in_threadpool(_build_app)
        await app(scope, receive, send)


@cache
def _build_app() -> Any:
    from airflow.api_fastapi.app import get_auth_manager
    from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
    from airflow.api_fastapi.core_api.security import GetUserDep

    from airflow_compass.leaderboard.web import Permits, create_app

    def viewer(user: GetUserDep) -> Permits:
        """Let a user see the runs of the DAGs that they may read. Runs from outside Airflow have no DAG id."""
        manager = get_auth_manager()
        readable_dags = manager.get_authorized_dag_ids(user=user)
        may_read_all = manager.is_authorized_dag(method="GET", user=user, details=DagDetails(id=_NO_DAG))

        def permits(dag_ids: Collection[str]) -> list[str]:
            return [dag_id for dag_id in dag_ids if (dag_id in readable_dags if dag_id else may_read_all)]

        return permits

    return create_app(open_index, viewer, urlsplit(airflow_url()).path)


_ROOT = urlsplit(airflow_url()).path + URL_PREFIX


class CompassPlugin(AirflowPlugin):
    """Adds the leaderboard to Airflow's navigation, and an Evaluation tab to each DAG run."""

    name = "compass"
    fastapi_apps = [{"name": "Compass", "app": LeaderboardApp(), "url_prefix": URL_PREFIX}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {"name": "Leaderboard", "href": f"{_ROOT}/", "destination": "nav", "url_route": "leaderboard"},
        {
            "name": "Evaluation",
            "href": f"{_ROOT}/dag-run?dag_id={{DAG_ID}}&run_id={{RUN_ID}}",
            "destination": "dag_run",
            "url_route": "evaluation",
        },
    ]
