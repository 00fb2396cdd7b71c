"""The buttons that lead from a task to the leaderboard's page for its run."""

from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseOperatorLink

from airflow_compass.settings import URL_PREFIX, airflow_url


def page_url(task: Any, view: str = "") -> str:
    """Return the URL of the page for a task instance's run. `task` needs a `dag_id`, a `run_id` and a `task_id`."""
    query = {"dag_id": task.dag_id, "run_id": task.run_id, "task_id": task.task_id, "view": view}
    query_string = urlencode({key: value for key, value in query.items() if value})
    return f"{airflow_url()}{URL_PREFIX}/dag-run?{query_string}"


class ResultsLink(BaseOperatorLink):
    """Leads to the run's scores and its gate's decision."""

    name = "Results"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return page_url(ti_key)


class ShardsLink(BaseOperatorLink):
    """Leads to the progress of each of the run's shards."""

    name = "Shards"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return page_url(ti_key, "shards")
