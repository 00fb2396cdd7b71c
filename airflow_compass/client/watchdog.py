"""Ending the process when a model or a judge stalls."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Self

from airflow_compass.activity import activity
from airflow_compass.records import Shard
from airflow_compass.store import RunFolder

log = logging.getLogger(__name__)

STALLED = 75
"""The exit status after a stall."""
_SECONDS_BETWEEN_LOOKS = 5.0


class Watchdog:
    """While it is entered, a thread ends the process if `activity` has been silent for `stall_seconds`.

    The stall is first recorded as the shard's problem, and `on_stall` is called.
    """

    def __init__(self, run: RunFolder, shard: Shard, stall_seconds: float, on_stall: Callable[[], None]) -> None:
        self._run, self._shard, self._stall_seconds, self._on_stall = run, shard, stall_seconds, on_stall
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="compass-watchdog", daemon=True)

    def __enter__(self) -> Self:
        activity.beat()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()

    def _watch(self) -> None:
        pause = min(_SECONDS_BETWEEN_LOOKS, self._stall_seconds / 2)
        last_look = time.monotonic()
        while not self._ending.wait(pause):
            # If this thread overslept too, the whole process was suspended, as by Ctrl-Z.
            if time.monotonic() - last_look > 2 * pause:
                activity.beat()
            if activity.silence > self._stall_seconds:
                self._abort()
            last_look = time.monotonic()

    def _abort(self) -> None:
        # A thread that hangs in a driver cannot be interrupted. The finished replies are already saved.
        problem = f"It stalled: nothing was computed for {activity.silence:.0f} s (stall_timeout)."
        log.error("%s: %s", self._shard.label, problem)
        with contextlib.suppress(Exception):
            self._run.write_problem(self._shard, problem)
        self._on_stall()
        os._exit(STALLED)
