"""The contract of a place that runs jobs."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from airflow_compass.errors import CompassError
from airflow_compass.runners.jobs import Job
from airflow_compass.runners.secrets import Secrets

Handle = TypeVar("Handle")
"""Whatever a runner needs to find one launch of a job again."""


@dataclass(frozen=True)
class Exit:
    """How one launch of a job ended.

    Attributes:
        error: Why it failed, or None if the store holds its result.
        raised_by_job: Whether the job lived to raise the error itself. Otherwise it died, or never started.
    """

    error: Exception | None = None
    raised_by_job: bool = False


class Runner(Protocol[Handle]):
    """A place that runs jobs: this process, a warm process, Slurm, PAI-DLC or Kubernetes.

    A runner only starts, awaits and cancels one launch. `run_job` does the rest for all of them: it launches again,
    cancels what is abandoned, and records why a shard died. Subclass this to inherit the defaults. For a batch
    system, subclass `Cluster` instead.

    Attributes:
        max_relaunches: How often a job that failed may be launched again.
        deferrals: The exceptions with which `wait` leaves a job running, for a later process to rejoin.
        expects_retry: Whether Airflow will try the task again if this process dies. That try may rejoin the job.
    """

    max_relaunches: int = 0
    deferrals: tuple[type[BaseException], ...] = ()
    expects_retry: bool = False

    def start(self, job: Job, secrets: Secrets) -> Handle:
        """Launch a job, or rejoin a launch of it that is still alive.

        Args:
            job: The job.
            secrets: The keys that it may need. They must stay out of the store, command lines and logs.

        Returns:
            The handle that `wait` and `cancel` take.

        Raises:
            CompassError: If the job cannot be launched.
        """

    def wait(self, handle: Handle) -> Exit:
        """Block until the launch has ended.

        Returns:
            How it ended. An exit status of 0 is not enough for a success: the store must hold the result.
        """

    def cancel(self, handle: Handle) -> None:
        """Ask the launch to stop, so that `wait` returns soon.

        Another thread or a signal handler may call this while `wait` runs, so it must take no lock.
        """

    def should_relaunch(self, error: Exception) -> bool:
        """Return whether another launch could end better than with this error."""
        return isinstance(error, CompassError) and error.retryable

    def clean_up(self, job: Job) -> None:
        """Release whatever is left of a job after its last launch. By default there is nothing."""
        return
