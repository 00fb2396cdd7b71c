"""Waiting for a store that is down or full. All threads of a process share what is known about an outage."""

import contextlib
import logging
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from airflow_compass.activity import activity
from airflow_compass.errors import CompassError, StoreError
from airflow_compass.filesystems import PATIENCE_VARIABLE, patience, request_seconds
from airflow_compass.redaction import redact
from airflow_compass.store.failures import Failure, classify, describe

Result = TypeVar("Result")

log = logging.getLogger(__name__)

# For a store that has never answered, whose address may be mistyped, and for a process that was told to stop.
_SHORT_PATIENCE_SECONDS = 3.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


@dataclass
class _Outage:
    since: float
    waiting_operations: int = 0
    is_announced: bool = False
    stops_writes: bool = False
    """If so, a read that succeeds does not show that it is over."""
    verdict: str | None = None
    """The message with which patience ran out."""
    hangs_until: float = 0.0
    """Until then, an operation that has only one try fails without it, since the try would not be quick."""


_lock = threading.RLock()
_outages: dict[str, _Outage] = {}
_stores_that_answered: set[str] = set()
_is_impatient = ContextVar("is_impatient", default=False)


def patiently(url: str, operation: Callable[[], Result], *, writes: bool = True) -> Result:
    """Carry out an operation on the file at this URL, again and again while the store is down or full.

    Once patience has run out, each operation on that store gets one try, until one of them succeeds.

    Args:
        url: The file, for messages and to tell stores apart.
        operation: It must be safe to repeat.
        writes: Whether its success shows that the store has room.

    Raises:
        FileNotFoundError: If the file is not there. It is a `NotADirectoryError` if a file is in its folder's place.
        StoreError: If the store refuses, or does not come back in time.
    """
    outage = _outages.get(_store_of(url)) if _outages else None
    if outage and time.monotonic() < outage.hangs_until and (outage.verdict or _is_impatient.get()):
        raise StoreError(outage.verdict or redact(f"Cannot use {url}: the store does not answer."))
    with contextlib.closing(_Wait(url, writes)) as wait:
        while True:
            started = time.monotonic()
            try:
                result = operation()
            except CompassError:
                raise
            except Exception as error:
                failure = classify(error, is_local=_is_local(url))
                if failure is None:
                    raise
                if failure == "absent":
                    wait.note_answer(has_written=False)
                    raise
                if failure == "refused":
                    raise refusal(url, error) from None
                cause = describe(error)
            else:
                wait.note_answer(has_written=writes)
                return result
            wait.pause(failure, cause, started)


@contextlib.contextmanager
def impatient() -> Iterator[None]:
    """Let none of this thread's operations in the block wait for the store, for what a run can do without."""
    token = _is_impatient.set(True)
    try:
        yield
    finally:
        _is_impatient.reset(token)


def expect_to_answer(url: str) -> None:
    """Wait for this URL's store in full from the start, since another process has shown that its address is right."""
    if not _is_local(url):
        _stores_that_answered.add(_store_of(url))


def refusal(url: str, error: Exception) -> StoreError:
    """Return the error for an operation that no other try would get through."""
    if not _is_local(url):
        fix = "Check the bucket's name, and that the credentials may list, read and write there."
    elif isinstance(error, NotADirectoryError | FileExistsError):
        fix = "A file stands where one of its folders should be. Move it, or choose another folder."
    else:
        fix = "Check the path, its permissions and how it is mounted, or choose another folder."
    cause = describe(error)
    return StoreError(redact(f"Cannot use {url}: {cause}. {fix}"), retryable=False, cause=cause)


class _Wait:
    """One operation's part in an outage."""

    def __init__(self, url: str, writes: bool) -> None:
        self._url, self._writes = url, writes
        self._outage: _Outage | None = None
        self._since = 0.0
        self._pauses = 0

    def pause(self, failure: Failure, cause: str, try_started: float) -> None:
        """Sleep before the next try, or raise `StoreError` if there is to be none."""
        now = time.monotonic()
        store = _store_of(self._url)
        # A request that hung has been waiting already. A long transfer that broke off has not.
        hung_seconds = min(now - try_started, request_seconds())
        has_hung = hung_seconds > _LONGEST_PAUSE_SECONDS
        if _is_impatient.get():
            if has_hung:
                with _lock:
                    _outages.setdefault(store, _Outage(now - hung_seconds)).hangs_until = now + hung_seconds
            # A connection that was kept open may have been closed, which is worth a second try at once.
            if self._pauses or has_hung or _is_local(self._url):
                raise StoreError(_explain(self._url, failure, cause, waited=0))
            self._pauses += 1
            return
        with _lock:
            if self._outage is None:
                self._since = now - hung_seconds
                self._outage = _outages.setdefault(store, _Outage(self._since))
                self._outage.waiting_operations += 1
            outage = self._outage
            outage.stops_writes |= self._writes or failure == "full"
            outage.hangs_until = now + hung_seconds if has_hung else 0.0
            allowed = self._allowed_seconds(store)
            left = self._since + allowed - now
            if left <= 0 and not outage.verdict:
                outage.verdict = _explain(self._url, failure, cause, waited=now - self._since)
            if outage.verdict:
                raise StoreError(outage.verdict)
            # One quick failure is no news.
            if (self._pauses or has_hung) and not outage.is_announced:
                outage.is_announced = True
                place = redact(self._url)
                log.warning("The store is %s (%s: %s). Waiting up to %.0f s for it.", failure, place, cause, allowed)
        seconds = min(_FIRST_PAUSE_SECONDS * 2 ** min(self._pauses, 10), _LONGEST_PAUSE_SECONDS)
        self._pauses += 1
        activity.beat()
        try:
            time.sleep(min(seconds * random.uniform(0.75, 1), left))
        except BaseException:
            # The process was told to stop, so its other threads must not wait on.
            outage.verdict = _explain(self._url, failure, cause, waited=now - self._since)
            raise

    def note_answer(self, *, has_written: bool) -> None:
        """End the outage if this answer shows that it is over, and no other operation still waits."""
        expect_to_answer(self._url)
        if not _outages:
            return
        store = _store_of(self._url)
        with _lock:
            outage = _outages.get(store)
            if outage is None:
                return
            outage.hangs_until = 0.0
            has_waited = outage is self._outage
            if outage.stops_writes and not (has_written or has_waited):
                return
            outage.verdict = None
            if outage.waiting_operations > (1 if has_waited else 0):
                return
            del _outages[store]
        if outage.is_announced:
            log.warning("The store is back after %.0f s (%s).", time.monotonic() - outage.since, redact(self._url))

    def close(self) -> None:
        if self._outage:
            with _lock:
                self._outage.waiting_operations -= 1

    def _allowed_seconds(self, store: str) -> float:
        is_stopping = not isinstance(sys.exception(), Exception | GeneratorExit | None)
        if is_stopping or not (_is_local(self._url) or store in _stores_that_answered):
            return min(patience(), _SHORT_PATIENCE_SECONDS)
        return patience()


def _explain(url: str, failure: Failure, cause: str, waited: float) -> str:
    if failure == "full":
        state, fix = "is full", "Make room there, and run again."
    elif _is_local(url) or _store_of(url) in _stores_that_answered:
        state, fix = "is down", "Run again when it is back."
    else:
        return redact(
            f"Cannot reach {url}: {cause}. Check the store's address (for S3, AWS_ENDPOINT_URL or the Connection's "
            "endpoint_url), and that it is up."
        )
    message = f"The store {state}: cannot use {url} ({cause}). {fix}"
    if waited:
        message += f" It was tried for {waited:.0f} s; to wait longer, set {PATIENCE_VARIABLE}."
    return redact(message)


def _is_local(url: str) -> bool:
    return "://" not in url


def _store_of(url: str) -> str:
    """Return what the files that fail together have in common: their bucket, or their disk."""
    if not _is_local(url):
        return "/".join(url.split("/", 3)[:3])
    for folder in (Path(url), *Path(url).parents):
        with contextlib.suppress(OSError):
            return f"device {folder.stat().st_dev}"
    return url


def _forget_outages() -> None:
    """A child has none of the threads that were waiting, one of which may have held the lock."""
    global _lock
    _lock = threading.RLock()
    _outages.clear()


os.register_at_fork(after_in_child=_forget_outages)
