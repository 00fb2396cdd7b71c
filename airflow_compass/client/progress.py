"""Progress through a shard, as lines of a log."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Protocol

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


class Progress(Protocol):
    """The part of tqdm's interface that the stages use."""

    def update(self, count: int, /) -> object: ...

    def close(self) -> None: ...


OpenProgress = Callable[[str, int, int], Progress]
"""Starts a display, given its label, the total and the count that is already done."""


class LogProgress:
    """Logs the count, the rate and the time left, a few times a minute."""

    def __init__(self, label: str, total: int, done: int) -> None:
        self._label, self._total, self._done = label, total, done
        self._done_at_start = done
        self._started = time.monotonic()
        self._next_line = 0.0

    def update(self, count: int, /) -> None:
        self._done += count
        now = time.monotonic()
        if now >= self._next_line or self._done == self._total:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            rate = (self._done - self._done_at_start) / max(now - self._started, 1e-9)
            time_left = timedelta(seconds=round((self._total - self._done) / rate))
            percent = 100 * self._done // self._total
            log.info(
                "%s: %d of %d (%d%%), %.3g/s, ETA %s", self._label, self._done, self._total, percent, rate, time_left
            )

    def close(self) -> None:
        pass
