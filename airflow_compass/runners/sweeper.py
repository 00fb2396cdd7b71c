"""The chart's clean-up job: python -m airflow_compass.runners.sweeper NAMESPACE HOURS

It deletes our pods that no task has come back for. Their Secrets go with them.
"""

import contextlib
import sys
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

MANAGED_BY = {"app.kubernetes.io/managed-by": "airflow-compass"}


def label_selector(labels: Mapping[str, str]) -> str:
    """Return the selector of the objects that have all these labels."""
    return ",".join(f"{name}={value}" for name, value in labels.items())


def sweep(client: Any, namespace: str, age: timedelta) -> None:
    """Delete our pods that have been idle for at least `age`."""
    from kubernetes.client.exceptions import ApiException

    for pod in client.list_namespaced_pod(namespace, label_selector=label_selector(MANAGED_BY)).items:
        since = _idle_since(pod)
        if since and datetime.now(UTC) - since >= age:
            print(f"Deleting {pod.metadata.name}, which is {pod.status.phase} since {since:%Y-%m-%d %H:%M} UTC")
            with contextlib.suppress(ApiException):
                client.delete_namespaced_pod(pod.metadata.name, namespace)


def _idle_since(pod: Any) -> datetime | None:
    """Return None for a pod that is working or waiting for a node, since its task may yet rejoin it."""
    if pod.status.phase == "Running" or (pod.status.phase == "Pending" and not pod.spec.node_name):
        return None
    terminations = [status.state.terminated for status in pod.status.container_statuses or ()]
    end_times = [ended.finished_at for ended in terminations if ended and ended.finished_at]
    since: datetime = max(end_times, default=pod.status.start_time or pod.metadata.creation_timestamp)
    return since


if __name__ == "__main__":
    from kubernetes import client, config

    config.load_incluster_config()  # type: ignore[no-untyped-call]
    sweep(client.CoreV1Api(), sys.argv[1], timedelta(hours=float(sys.argv[2])))
