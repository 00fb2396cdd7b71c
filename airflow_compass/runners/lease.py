"""How a remote worker learns from the store that its launcher is gone for good, as when the launcher's machine died."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator

from airflow_compass.errors import CompassError
from airflow_compass.store import Location
from airflow_compass.store.outages import impatient

RENEWAL_SECONDS = 20.0
LEASE_SECONDS = 180.0
SECONDS_FOR_A_RETRY = 900.0
"""By default, Airflow takes five minutes to miss a worker, and waits five more before it retries the task."""
_MISSED_RENEWALS = 3


class Lease:
    """A file beside a job's own, which its launcher renews while it follows the job.

    A worker takes its launcher for gone once the lease has expired and has also missed several renewals. So a clock
    that is wrong stops no job that is wanted, and neither does a store that was down.
    """

    def __init__(self, job_file: Location) -> None:
        self._file = job_file.parent / f"{job_file.name}.lease"

    @contextlib.contextmanager
    def held(self, *, expects_retry: bool, deferrals: tuple[type[BaseException], ...] = ()) -> Iterator[None]:
        """Renew the lease during the block. A launcher calls this.

        Args:
            expects_retry: Whether another launcher will come for the job if this one dies.
            deferrals: The exceptions that leave the job to someone who cannot renew the lease. It then never expires.
        """
        seconds = SECONDS_FOR_A_RETRY if expects_retry else LEASE_SECONDS
        block_ended = threading.Event()

        def renew() -> None:
            while not block_ended.is_set():
                self._write(expires=time.time() + seconds)
                block_ended.wait(RENEWAL_SECONDS)

        thread = threading.Thread(target=renew, name="compass-lease", daemon=True)
        thread.start()
        try:
            yield
        except deferrals:
            block_ended.set()
            thread.join()
            self._write(expires=None)
            raise
        finally:
            block_ended.set()

    def is_abandoned(self) -> bool:
        """Return whether the launcher is gone. If the lease has expired, it takes a few renewals' time to be sure."""
        lease = self._read()
        if lease is None or lease["expires"] is None or time.time() < lease["expires"]:
            return False
        deadline = time.monotonic() + _MISSED_RENEWALS * lease["renewal_seconds"]
        while time.monotonic() < deadline:
            time.sleep(lease["renewal_seconds"] / 10)
            if self._read() != lease:
                return False
        return True

    def watch(self, on_abandoned: Callable[[], None]) -> None:
        """Call `on_abandoned` from a thread once the launcher is gone. A worker calls this."""

        def keep_watch() -> None:
            lease = self._read()
            while not self.is_abandoned():
                time.sleep(lease["renewal_seconds"] if lease else RENEWAL_SECONDS)
            on_abandoned()

        threading.Thread(target=keep_watch, name="compass-lease-watch", daemon=True).start()

    def _write(self, expires: float | None) -> None:
        # If the store stays down, the job's own reads and writes report it.
        with contextlib.suppress(CompassError, OSError):
            self._file.write(json.dumps({"expires": expires, "renewal_seconds": RENEWAL_SECONDS}).encode())

    def _read(self) -> dict[str, float] | None:
        """Return None if the lease cannot be read, which says nothing about the launcher."""
        try:
            with impatient():
                lease: dict[str, float] = json.loads(self._file.read())
        except (CompassError, OSError, ValueError):
            return None
        return lease
