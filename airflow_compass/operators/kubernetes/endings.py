"""Reading from a pod's status why it did not do its job."""

import signal
from typing import Any

from airflow_compass.client.watchdog import STALLED
from airflow_compass.errors import CompassError, ModelError, UnavailableError
from airflow_compass.runners.worker import GIVE_UP, TERMINATED

_PREEMPTION_REASONS = (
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


class PreemptedError(UnavailableError):
    """The cluster took a pod away, through no fault of its job."""


def describe_preemption(pod: Any) -> str | None:
    """Return how the cluster took the pod away, or None if it did not. `pod` is None if it is gone."""
    if pod is None or pod.metadata.deletion_timestamp:
        return "it was deleted"
    status = pod.status
    if status.reason in _PREEMPTION_REASONS or (status.reason or "").startswith("OutOf"):
        return f"{status.reason}: {status.message}"
    for condition in status.conditions or ():
        if condition.type == "DisruptionTarget" and condition.status == "True":
            return str(condition.reason)
    terminated = _container_state(pod, "terminated")
    was_signalled = terminated and terminated.exit_code in (TERMINATED, _KILLED)
    if was_signalled and terminated.reason != "OOMKilled" and not status.reason:
        return "it was killed"
    return None


def explain_failure(pod: Any, operator_error: Exception | None) -> CompassError:
    """Return the error for a pod that was not preempted, and yet has left no result."""
    subject = f"The pod {pod.metadata.name}"
    terminated, waiting = _container_state(pod, "terminated"), _container_state(pod, "waiting")
    if waiting and waiting.reason in _IMAGE_PROBLEMS:
        return ModelError(f"{subject} cannot get its image {pod.spec.containers[0].image}: {waiting.message}")
    if not terminated:
        return UnavailableError(f"{subject} did not run to its end. {_why_unfinished(pod, operator_error)}")
    if terminated.reason == "OOMKilled":
        return UnavailableError(
            f"{subject} ran out of memory. Raise resources.memory in the Variable compass_capacity, and clear the task."
        )
    if terminated.exit_code == 0:
        return UnavailableError(f"{subject} exited 0, but the store does not hold its result.")
    if terminated.exit_code == STALLED:
        return UnavailableError(f"{subject} stalled, and ended itself.")
    message = terminated.message or pod.status.message
    if not message:
        message = f"{subject} exited with {terminated.exit_code}. See its task's log."
    error_class = ModelError if terminated.exit_code == GIVE_UP else UnavailableError
    return error_class(message.strip())


def _why_unfinished(pod: Any, operator_error: Exception | None) -> str:
    reasons = []
    if waiting := _container_state(pod, "waiting"):
        reasons.append(waiting.message)
    reasons += [condition.message for condition in pod.status.conditions or () if condition.status == "False"]
    reasons.append(pod.status.message)
    if operator_error:
        reasons += str(operator_error).strip().splitlines()[-1:]
    return " ".join(reason for reason in reasons if reason)


def _container_state(pod: Any, state: str) -> Any:
    """Return the details of the worker's container if it is in this state, such as "waiting". Otherwise None."""
    for status in pod.status.container_statuses or ():
        if status.name == pod.spec.containers[0].name:
            return getattr(status.state, state)
    return None
