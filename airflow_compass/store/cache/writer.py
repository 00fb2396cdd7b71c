"""Getting each new reply into the store, whatever fails."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from airflow_compass.activity import activity
from airflow_compass.store.cache.claims import Claims
from airflow_compass.store.cache.entries import Entry, parse_line
from airflow_compass.store.cache.journals import AppendedJournal, DelayedRemover, Journal, UploadedJournal
from airflow_compass.store.cache.segments import write_segment
from airflow_compass.store.cache.spool import Spool
from airflow_compass.store.location import Location
from airflow_compass.store.outages import impatient

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
LONGEST_LAG_SECONDS = 3.0
"""A store that has not taken a reply after this long is down, as far as new requests are concerned."""
_APPENDED_BYTES = 2**20
# Smaller, since each upload repeats the whole journal.
_UPLOADED_BYTES = 2**18


@dataclass(slots=True)
class _UnsavedLine:
    line: bytes
    added_at: float
    claims_to_release: list[str] = field(default_factory=list)


class CacheWriter:
    """Writes entries to a journal, and seals each full journal into a segment.

    `add` never waits and never fails. A line that the store does not have when it returns is in the spool, and a thread
    stores it as soon as it can. Meanwhile `catch_up` and `is_lagging` say whether more replies may be bought.

    Args:
        folder: A model's folder in the cache.
        claims: The writer's claims, which hold its id.
        on_sealed: Called, on the writer's thread, with the count of journals that have been sealed.

    Raises:
        StoreError: If the cache takes no write.
    """

    def __init__(self, folder: Location, claims: Claims, on_sealed: Callable[[int], None]) -> None:
        self._folder, self._claims, self._on_sealed = folder, claims, on_sealed
        self._remover = None if folder.is_local else DelayedRemover()
        self._journal_bytes = _APPENDED_BYTES if folder.is_local else _UPLOADED_BYTES
        self._journal_count = self._sealed_count = 0
        self._journal = self._new_journal()
        self._full_journals: deque[Journal] = deque()
        self._unsaved: deque[_UnsavedLine] = deque()
        self._changed = threading.Condition()
        self._is_urgent = self._is_closing = False
        self._error: Exception | None = None
        self._spool = Spool(folder, claims.writer)
        try:
            # The claims come first: a journal without them passes for that of a dead writer.
            claims.publish()
            self._journal.flush()
        except BaseException:
            self._spool.close(keep=False)
            self._close_files()
            raise
        self._thread = threading.Thread(target=self._store_until_closed, name="compass-cache", daemon=True)
        self._thread.start()

    def add(self, entry: Entry) -> None:
        line = entry.line()
        with self._changed:
            self._journal.add(line)
            if self._unsaved or not self._journal.flush_at_once():
                self._spool.add(line)
                self._unsaved.append(_UnsavedLine(line, time.monotonic()))
            if self._journal.size >= self._journal_bytes:
                self._full_journals.append(self._journal)
                self._journal = self._new_journal()
                self._hurry()

    def release_claim(self, key: str) -> None:
        """Give up a claim, once the store has all that was added so far."""
        with self._changed:
            if self._unsaved:
                self._unsaved[-1].claims_to_release.append(key)
            else:
                self._claims.release(key)

    def catch_up(self) -> bool:
        """Wait for the store to have all that was added, unless it is lagging. Returns whether it has.

        Raises:
            StoreError: If the store has refused, or has not come back in time.
        """
        with self._changed:
            if self._unsaved and not self._error:
                self._hurry()
                seconds_left = self._unsaved[0].added_at + LONGEST_LAG_SECONDS - time.monotonic()
                self._changed.wait_for(lambda: not self._unsaved or self._error, seconds_left)
            if self._error:
                raise self._error
            return not self._unsaved

    def is_lagging(self) -> bool:
        """Whether the store has failed, or has kept a reply waiting for too long."""
        with self._changed:
            waited = time.monotonic() - self._unsaved[0].added_at if self._unsaved else 0
            return self._error is not None or waited > LONGEST_LAG_SECONDS

    def wait_until_saved(self) -> None:
        """Return when the store has all that was added. Raises `StoreError` if it does not come back in time."""
        with self._changed:
            while self._unsaved and not self._error:
                self._hurry()
                self._changed.wait(FLUSH_SECONDS)
                activity.beat()
        if self._error:
            raise self._error

    def close(self, most_seconds: float | None = None) -> None:
        """Seal the journals. Raises `StoreError` if the store has failed before it had each reply."""
        with self._changed:
            self._is_closing = True
            self._hurry()
        try:
            self._thread.join(most_seconds)
        finally:
            with self._changed:
                if self._unsaved:
                    self._report_unsaved()
                self._spool.close(keep=bool(self._unsaved))
        if self._error and self._unsaved:
            raise self._error

    def _close_files(self) -> None:
        for journal in (*self._full_journals, self._journal):
            journal.close()
        if self._remover:
            self._remover.close()

    def _report_unsaved(self) -> None:
        count = len(self._unsaved)
        if self._spool.path and self._spool.is_whole:
            log.warning("%d replies wait in %s. The next try on this machine stores them.", count, self._spool.path)
        else:
            log.warning("%d replies could not be kept on this machine's disk either.", count)

    def _new_journal(self) -> Journal:
        self._journal_count += 1
        name = f"{self._claims.writer}.{self._journal_count}"
        if self._remover:
            return UploadedJournal(self._folder, name, self._remover)
        return AppendedJournal(self._folder, name)

    def _hurry(self) -> None:
        self._is_urgent = True
        self._changed.notify_all()

    def _store_until_closed(self) -> None:
        try:
            while self._store_once():
                pass
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
        if self._error:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closing)
        self._close_files()

    def _store_once(self) -> bool:
        """Wait for work, and bring the store up to date. Returns False once the writer is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_urgent, FLUSH_SECONDS)
            self._is_urgent = False
            is_closing, journal, unsaved_count = self._is_closing, self._journal, len(self._unsaved)
            full_count = len(self._full_journals)
        for _ in range(full_count):
            self._seal(self._full_journals[0])
            self._full_journals.popleft()
        if is_closing and unsaved_count:
            self._seal(journal)
        elif is_closing:
            # The journal has each reply already, so its sealing is not worth a wait.
            with impatient():
                self._seal(journal)
        elif unsaved_count:
            journal.flush()
        if unsaved_count:
            self._mark_saved(unsaved_count)
        return not is_closing

    def _seal(self, journal: Journal) -> None:
        if journal.size:
            write_segment(self._folder, filter(None, map(parse_line, journal.lines)), name=journal.name)
            self._sealed_count += 1
        journal.remove()
        if not self._is_closing:
            self._on_sealed(self._sealed_count)

    def _mark_saved(self, count: int) -> None:
        with self._changed:
            for _ in range(count):
                for key in self._unsaved.popleft().claims_to_release:
                    self._claims.release(key)
            self._spool.keep_only(unsaved.line for unsaved in self._unsaved)
            self._changed.notify_all()
