"""Keeping the database up to date with the store while someone looks at the leaderboard."""

import logging
import threading
import time
from collections.abc import Sequence

from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.indexing import sync

log = logging.getLogger(__name__)

_MIN_PAUSE_SECONDS = 10.0
_PAUSE_PER_SECOND_OF_WORK = 20
_WAIT_SECONDS = 0.2
_URGENT_WAIT_SECONDS = 10.0


class Refresher:
    """Finds the runs that no task has indexed: those of the command line, or all of them if the database was lost."""

    def __init__(self, database: Database, work_dirs: Sequence[str]) -> None:
        self._database = database
        self._work_dirs = work_dirs
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._next_sync_at = 0.0

    def refresh(self, *, urgent: bool) -> None:
        """Start a sync if one is due, and wait briefly for it. A long one goes on in the background.

        An `urgent` sync starts even if it is not due, and is waited for longer.
        """
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                is_due = urgent or time.monotonic() >= self._next_sync_at
                if not (self._work_dirs and is_due):
                    return
                self._thread = threading.Thread(target=self._sync, name="compass-index", daemon=True)
                self._thread.start()
            thread = self._thread
        thread.join(_URGENT_WAIT_SECONDS if urgent else _WAIT_SECONDS)

    def _sync(self) -> None:
        start = time.monotonic()
        try:
            sync(self._database, self._work_dirs)
        except Exception as error:
            log.warning("The leaderboard could not be brought up to date: %s", error)
        finally:
            now = time.monotonic()
            self._next_sync_at = now + max(_MIN_PAUSE_SECONDS, _PAUSE_PER_SECOND_OF_WORK * (now - start))
