"""Seeing a job through on a batch system: submitting it, following it, trying again and cancelling it."""

import contextlib
import logging
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from airflow_compass.client.backend_pool import AccessFor
from airflow_compass.errors import CompassError, InputError, UnavailableError
from airflow_compass.filesystems import StoreOptions
from airflow_compass.redaction import redact
from airflow_compass.runners import handover
from airflow_compass.runners.inputs import store_inputs
from airflow_compass.runners.jobs import Job
from airflow_compass.runners.receipts import Receipts
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.models import Resources
from airflow_compass.store import Location
from airflow_compass.version import __version__

log = logging.getLogger(__name__)

RECEIPT_SECONDS = 65.0
"""NFS may deny a new file for a minute."""
_CANCEL_SECONDS = 60.0
_TICK = 0.1
_SHORT = 8
_ADDRESS = ("base_url", "api_version")
_UNITS = {"k": 1, "K": 1, "M": 2, "G": 3, "T": 4}


@dataclass(frozen=True)
class Order:
    """What a cluster is asked for."""

    name: str
    """The same at each try, and for no other job."""
    label: str
    job: Job
    models: Sequence[ModelSpec]
    resources: Resources
    secrets: handover.Secrets = field(repr=False)

    @property
    def arguments(self) -> list[str]:
        """Python's."""
        return ["-m", "airflow_compass.runners.worker", __version__, str(self.job.file)]

    @property
    def receipts(self) -> Receipts:
        return Receipts(self.job.file)

    @property
    def mebibytes(self) -> float:
        if not (memory := self.resources.memory):
            return 0
        base, amount = 1024 if memory.endswith("i") else 1000, memory.removesuffix("i")
        return float(float(amount[:-1]) * base ** _UNITS[amount[-1]] / 2**20)


@dataclass(frozen=True)
class Ending:
    """How the cluster says that a job ended. Only the store says whether it was done."""

    account: str
    succeeded: bool = False


class Submission(ABC):
    """One try, followed by one thread."""

    @abstractmethod
    def poll(self) -> Ending | None:
        """Called often. Raises if the cluster has refused the job."""

    @abstractmethod
    def new_lines(self) -> list[str]: ...

    @abstractmethod
    def close(self) -> None:
        """Cancel the job unless it has ended."""


class Cluster(ABC):
    def __init__(self, retry: int) -> None:
        if retry < 0:
            raise InputError(f"retry counts the tries after the first, so it cannot be {retry}.")
        self.retry = retry
        # Neither has a lock, since a signal handler may cancel in the very thread that runs a job.
        self._cancelled = False
        self._busy: set[int] = set()

    def run(self, job: Job, access_for: AccessFor, store: StoreOptions | None = None) -> None:
        """Returns once the store holds the job's result. Many threads may call it at once."""
        self._busy.add(threading.get_ident())
        try:
            order = _order(job, access_for, store or {})
            order.job.file.write(order.job.model_dump_json(exclude_defaults=True).encode())
            try:
                self._with_retries(order)
            except CompassError as error:
                _note_problem(order.job, error)
                raise
            finally:
                self._clean_up(order)
        finally:
            self._busy.discard(threading.get_ident())

    def cancel_all(self) -> None:
        """Ends each job and refuses new ones. Waits for those of other threads."""
        self._cancelled = True
        deadline = time.monotonic() + _CANCEL_SECONDS
        while self._busy - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(_TICK)

    @abstractmethod
    def _submit(self, order: Order) -> Submission:
        """Rejoin the job, or call `order.receipts.start_try()` and start it."""

    @abstractmethod
    def _environments(self, order: Order) -> tuple[dict[str, str], dict[str, str]]:
        """The job's variables: those that the cluster may see and record, and those that it may not."""

    def _clean_up(self, order: Order) -> None:  # noqa: B027
        """After the last try."""

    def _with_retries(self, order: Order) -> None:
        for tried in range(self.retry + 1):
            try:
                return self._try(order)
            except CompassError as error:
                if self._cancelled or not error.retryable or tried == self.retry:
                    raise
                log.warning("%s: %s Trying again (%d of %d).", order.label, error, tried + 1, self.retry)
        return None

    def _try(self, order: Order) -> None:
        self._pause(0)
        ending = self._follow(order)
        deadline = time.monotonic() + (RECEIPT_SECONDS if ending.succeeded else 0)
        while not order.receipts.is_done():
            if time.monotonic() >= deadline:
                lack = ", but the store does not hold its result" if ending.succeeded else ""
                raise order.receipts.failure() or UnavailableError(
                    redact(f"{ending.account}{lack}. Its log is {_log_file(order.job)}", self._hidden(order))
                )
            self._pause(1)

    def _follow(self, order: Order) -> Ending:
        submission, hidden, lines = self._submit(order), self._hidden(order), []

        def relay() -> None:
            for line in submission.new_lines():
                lines.append(redact(line, hidden))
                is_named = order.label.removeprefix(f"{order.job.stage} ") in line
                log.info("%s%s", "" if is_named else f"{order.label}: ", lines[-1].removeprefix("INFO "))

        try:
            while not (ending := submission.poll()):
                relay()
                self._pause(_TICK)
            return ending
        finally:
            submission.close()
            with contextlib.suppress(Exception):
                relay()
                file = _log_file(order.job)
                file.write((file.read() if file.exists() else b"") + "".join(f"{line}\n" for line in lines).encode())

    def _hidden(self, order: Order) -> list[str]:
        """A short value, such as that of MAX_TOKENS, is no secret, and masking it would garble the log."""
        others = handover.texts_of([order.secrets["store"], self._environments(order)[1]])
        return [*handover.texts_of(order.secrets["models"]), *(text for text in others if len(text) >= _SHORT)]

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._cancelled:
            raise UnavailableError("The job was cancelled. Finished replies are saved.")


def _order(job: Job, access_for: AccessFor, store: StoreOptions) -> Order:
    label: str = job.stage
    models: Sequence[ModelSpec] = [*job.spec.models, *filter(None, [job.spec.judge])] if job.spec else []
    resources = Resources()
    if job.shard:
        label = f"{job.stage} {job.folder.plan().shard(job.shard).label}"
        if called := job.model_spec():
            models, resources = [called], called.resources
    keys = {model.name: asdict(access_for(model)) for model in models}
    addresses = {name: {key: own.pop(key) for key in _ADDRESS} for name, own in keys.items()}
    inputs = store_inputs(job.spec, job.folder) if job.spec and job.inputs is None else job.inputs
    job = job.model_copy(update={"addresses": addresses, "inputs": inputs})
    name = f"compass-{re.sub(r'[^A-Za-z0-9.]+', '-', label)[:100].strip('-')}-{job.file.name[:12]}"
    return Order(name, label, job, models, resources, {"store": store, "models": keys})


def _log_file(job: Job) -> Location:
    return job.folder.location / f"jobs/{job.file.name.removesuffix('.json')}.log"


def _note_problem(job: Job, error: CompassError) -> None:
    """A job that was killed could not tell the summary why it is missing."""
    with contextlib.suppress(Exception):
        if job.shard and not Receipts(job.file).failure():
            job.folder.write_problem(job.folder.plan().shard(job.shard), str(error))
