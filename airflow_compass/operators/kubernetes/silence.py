"""Noticing from outside that a pod has frozen, which its own watchdog then has too."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from airflow_compass.records import Shard
from airflow_compass.store import RunFolder
from airflow_compass.store.heartbeat import BEAT_SECONDS, read_heartbeat

_MISSED_BEATS = 4


@contextlib.contextmanager
def watching(
    run: RunFolder, shard: Shard, stall_seconds: float, on_silence: Callable[[], None]
) -> Iterator[threading.Event]:
    """Yields an event that is set once a heartbeat that was beating has stopped. No two clocks are compared."""
    ending, silent = threading.Event(), threading.Event()

    def watch() -> None:
        last, changed_at = read_heartbeat(run, shard), None
        while not ending.wait(BEAT_SECONDS):
            # A store that cannot be read says nothing about the pod.
            with contextlib.suppress(Exception):
                if (beat := read_heartbeat(run, shard)) != last:
                    last, changed_at = beat, time.monotonic()
                elif changed_at and time.monotonic() - changed_at > stall_seconds + _MISSED_BEATS * BEAT_SECONDS:
                    silent.set()
                    on_silence()
                    return

    threading.Thread(target=watch, name="compass-silence", daemon=True).start()
    try:
        yield silent
    finally:
        ending.set()
