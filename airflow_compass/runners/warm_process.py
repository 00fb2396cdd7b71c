"""The runner that is one worker process on this machine, which keeps its model loaded from one job to the next."""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.errors import CompassError, StoreError, UnavailableError
from airflow_compass.records import Access, Plan
from airflow_compass.redaction import describe_error
from airflow_compass.runners.guard import guard_for_life
from airflow_compass.runners.jobs import Job, perform
from airflow_compass.runners.runner import Exit, Runner
from airflow_compass.runners.secrets import Secrets
from airflow_compass.spec import ModelSpec

log = logging.getLogger(__name__)

_SECONDS_TO_UNLOAD = 30


class WarmProcess(Runner[Secrets]):
    """A worker process that performs one job at a time, all of one run.

    A pipe joins the two. The launcher sends a job, and the worker answers with an `Exit`. Before that it may send a
    `ModelSpec` to ask for that model's keys, so a Connection is read only if a model is really called.

    The worker has a guard, so it ends with its launcher, and its engine's processes end with it.

    Args:
        gpus: The GPUs that the worker may see.
        workers: How many workers run at once. They share the cores.
    """

    _pipe: Connection

    def __init__(self, gpus: Sequence[str] = (), workers: int = 1) -> None:
        self.gpus = list(gpus)
        self._workers = workers
        self._process: BaseProcess | None = None

    def start(self, job: Job, secrets: Secrets) -> Secrets:
        self.warm_up()
        # If the worker has died, `wait` finds out.
        with contextlib.suppress(OSError):
            self._pipe.send(job.model_dump_json(exclude_defaults=True))
        return secrets

    def wait(self, handle: Secrets) -> Exit:
        try:
            while not isinstance(message := self._pipe.recv(), Exit):
                self._send_access(message, handle)
        except (EOFError, OSError):
            self.close()
            return Exit(UnavailableError(self._describe_death()))
        return message

    def cancel(self, handle: Secrets) -> None:
        if self._process:
            self._process.terminate()

    @property
    def pid(self) -> int | None:
        """The id of the worker's process, once it is spawned."""
        return self._process.pid if self._process else None

    def warm_up(self) -> None:
        """Spawn the worker, unless it is there. One that has died is replaced."""
        if self._process is None or self._pipe.closed:
            context = multiprocessing.get_context("spawn")
            self._pipe, workers_end = context.Pipe()
            process = context.Process(target=_serve, args=(workers_end, self.gpus, self._workers, os.getpid()))
            # The worker inherits the mask, so Ctrl-C cannot break into its imports. Starting the tracker clears it.
            resource_tracker.ensure_running()
            earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                process.start()
                self._process = process
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)
            workers_end.close()

    def kill(self) -> None:
        """End a worker that has not heeded `cancel`."""
        if self._process:
            self._process.kill()

    def close(self) -> None:
        """End the worker, and wait until it has freed its memory and its GPUs."""
        if self._process:
            self._pipe.close()
            self._process.join(_SECONDS_TO_UNLOAD)
            self._process.kill()
            self._process.join()

    def _send_access(self, model: ModelSpec, secrets: Secrets) -> None:
        answer: Access | CompassError
        try:
            answer = secrets.access_for(model)
        except CompassError as error:
            answer = error
        self._pipe.send(answer)

    def _describe_death(self) -> str:
        status = self._process.exitcode if self._process else None
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return f"Its process ended with status {status}{hint}."


def _serve(pipe: Connection, gpus: list[str], workers: int, launcher: int) -> None:
    """Perform the jobs that come through the pipe until it closes. This is the worker's main function."""
    guard = guard_for_life(launcher)
    _configure_process(gpus, workers)

    def access_for(model: ModelSpec) -> Access:
        pipe.send(model)
        answer: Access | CompassError = pipe.recv()
        if isinstance(answer, CompassError):
            raise answer
        return answer

    plan: Plan | None = None
    with (
        contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt),
        guard.enforcing([signal.SIGTERM]),
        BackendPool(access_for) as backends,
    ):
        while True:
            job = Job.model_validate_json(pipe.recv())
            plan = plan or job.plan
            try:
                perform(job.with_plan(plan), access_for, backends=backends)
            except CompassError as error:
                pipe.send(_failure(error))
            except Exception as error:
                log.exception("%s failed unexpectedly.", job.label)
                pipe.send(_failure(error))
            else:
                pipe.send(Exit())


def _failure(error: Exception) -> Exit:
    """Only the error's text is sent, since not every exception can be pickled."""
    if isinstance(error, StoreError):
        return Exit(StoreError(str(error), retryable=error.retryable), raised_by_job=True)
    return Exit(CompassError(describe_error(error)), raised_by_job=True)


def _interrupt_once(*_: object) -> None:
    """A SIGTERM to the whole group arrives twice: directly, and from the launcher."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


def _configure_process(gpus: list[str], workers: int) -> None:
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    # Threads that outnumber the cores spend their time waiting for each other.
    os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // workers, 1)))
    # The launcher's stdout is for the table of scores.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Ctrl-C reaches every process. Only the launcher acts on it, so that no worker is interrupted twice.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, _interrupt_once)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("airflow_compass").setLevel(logging.INFO)
