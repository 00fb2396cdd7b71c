"""Why a pod did not do its job."""

import signal
from typing import Any

from airflow_compass.client.watchdog import STALLED
from airflow_compass.errors import CompassError, ModelError, UnavailableError
from airflow_compass.runners.worker import GIVE_UP, TERMINATED

_TAKEN_AWAY = (
    "Evicted",
    "Preempting",
    "Terminated",
    "NodeShutdown",
    "Shutdown",
    "NodeLost",
    "UnexpectedAdmissionError",
)
_IMAGE_PROBLEMS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_KILLED = 128 + signal.SIGKILL


def preemption(pod: Any) -> str | None:
    """How the cluster took the pod away, if it did."""
    if pod is None or pod.metadata.deletion_timestamp:
        return "it was deleted"
    status, ended = pod.status, _state(pod, "terminated")
    if status.reason in _TAKEN_AWAY or (status.reason or "").startswith("OutOf"):
        return f"{status.reason}: {status.message}"
    for condition in status.conditions or ():
        if condition.type == "DisruptionTarget" and condition.status == "True":
            return str(condition.reason)
    if ended and ended.exit_code in (TERMINATED, _KILLED) and ended.reason != "OOMKilled" and not status.reason:
        return "it was killed"
    return None


def failure(pod: Any, cause: Exception | None) -> CompassError:
    name, ended, waiting = f"The pod {pod.metadata.name}", _state(pod, "terminated"), _state(pod, "waiting")
    if waiting and waiting.reason in _IMAGE_PROBLEMS:
        return ModelError(f"{name} cannot get its image {pod.spec.containers[0].image}: {waiting.message}")
    if not ended:
        unmet = [condition.message for condition in pod.status.conditions or () if condition.status == "False"]
        reasons: list[Any] = [
            waiting and waiting.message,
            *unmet,
            pod.status.message,
            cause and str(cause).strip().splitlines()[-1],
        ]
        return UnavailableError(f"{name} did not run to its end. {' '.join(filter(None, reasons))}")
    if ended.reason == "OOMKilled":
        return UnavailableError(
            f"{name} ran out of memory. Raise resources.memory in the Variable compass_capacity, and clear the task."
        )
    if ended.exit_code == 0:
        return UnavailableError(f"{name} exited 0, but the store does not hold its result.")
    if ended.exit_code == STALLED:
        return UnavailableError(f"{name} stalled, and ended itself.")
    message = ended.message or pod.status.message or f"{name} exited with {ended.exit_code}. See its log above."
    return (ModelError if ended.exit_code == GIVE_UP else UnavailableError)(message.strip())


def _state(pod: Any, kind: str) -> Any:
    main = pod.spec.containers[0].name
    return next(
        (getattr(status.state, kind) for status in pod.status.container_statuses or () if status.name == main), None
    )
