"""A journal: the entries that a writer has not yet sealed into a segment, one line each."""

import contextlib
import json
import logging
import os
import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from airflow_compass.errors import StoreError
from airflow_compass.store.cache.entries import (
    CACHE_FORMAT,
    JOURNAL_SUFFIX,
    Entry,
    Owner,
    Totals,
    parse_line,
    totals_by_owner,
)
from airflow_compass.store.cache.ranges import read_part
from airflow_compass.store.location import Location
from airflow_compass.store.outages import impatient, patiently

log = logging.getLogger(__name__)

_HEADER = json.dumps({"format": CACHE_FORMAT}).encode() + b"\n"
_REMOVAL_DELAY_SECONDS = 1.0
_REMOVERS = 8


def writer_of(file_name: str) -> str:
    """Return the id of the writer that a journal's file belongs to."""
    return file_name.partition(".")[0]


def journal_name(file_name: str) -> str:
    """Return what the names of all uploads of one journal share."""
    return ".".join(file_name.split(".")[:2])


class Journal:
    """A journal that is being written. Its lines are in memory too, until it is sealed.

    Args:
        folder: A model's folder in the cache.
        name: The writer's id and the journal's number, with a dot between them.
    """

    def __init__(self, folder: Location, name: str) -> None:
        self.name = name
        self.lines = [_HEADER]
        self.size = 0
        self._folder = folder

    def add(self, line: bytes) -> None:
        self.lines.append(line)
        self.size += len(line)

    def flush_at_once(self) -> bool:
        """Store the new lines if that needs no waiting. Returns whether it did."""
        return False

    def flush(self) -> None:
        """Store the new lines. It waits for a store that is down or full."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop writing. The file stays."""

    def remove(self) -> None:
        raise NotImplementedError


class AppendedJournal(Journal):
    """On a disk, each line is appended as it comes."""

    def __init__(self, folder: Location, name: str) -> None:
        super().__init__(folder, name)
        self._file = folder / f"{name}{JOURNAL_SUFFIX}"
        self._descriptor: int | None = None
        self._stored_lines = self._stored_bytes = 0

    def flush_at_once(self) -> bool:
        try:
            self._append()
        except OSError:
            return False
        return True

    def flush(self) -> None:
        patiently(self._folder.url, self._append)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def remove(self) -> None:
        self.close()
        self._file.withdraw_file()

    def _is_taken_away(self, descriptor: int) -> bool:
        """Whether another has merged the file, as happens to a process that was suspended for a while."""
        try:
            status = os.fstat(descriptor)
        except OSError:
            return True
        return not status.st_nlink or status.st_size < self._stored_bytes

    def _append(self) -> None:
        if self._descriptor is None or self._is_taken_away(self._descriptor):
            with contextlib.suppress(OSError):
                self.close()
            self._stored_lines = self._stored_bytes = 0
            Path(self._folder.path).mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._file.path, os.O_WRONLY | os.O_CREAT, 0o666)
        lines = self.lines[self._stored_lines :]
        content = b"".join(lines)
        # A write that a full disk has cut short is done again at the same place.
        written = 0
        while written < len(content):
            written += os.pwrite(self._descriptor, content[written:], self._stored_bytes + written)
        self._stored_lines += len(lines)
        self._stored_bytes += written


class DelayedRemover:
    """Removes files on a thread, each after a moment in which a reader who has just listed it can still fetch it."""

    def __init__(self) -> None:
        self._files: queue.SimpleQueue[tuple[float, Location] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._remove_until_closed, name="compass-remover", daemon=True)
        self._thread.start()

    def remove(self, file: Location) -> None:
        self._files.put((time.monotonic() + _REMOVAL_DELAY_SECONDS, file))

    def close(self) -> None:
        """Remove what is left now."""
        self._closing.set()
        self._files.put(None)
        self._thread.join()

    def _remove_until_closed(self) -> None:
        with ThreadPoolExecutor(_REMOVERS) as pool:
            for due, file in iter(self._files.get, None):
                self._closing.wait(due - time.monotonic())
                pool.submit(_try_to_remove, file)


def _try_to_remove(file: Location) -> None:
    # What stays is merged later, as the journal of a writer that is gone.
    with contextlib.suppress(StoreError), impatient():
        file.withdraw_file()


class UploadedJournal(Journal):
    """An object cannot be appended to, so the whole journal is uploaded again, and the last upload is removed.

    Each upload has a name of its own, since Google Cloud Storage allows one write a second to a name.
    """

    def __init__(self, folder: Location, name: str, remover: DelayedRemover) -> None:
        super().__init__(folder, name)
        self._remover = remover
        self._uploads = 0
        self._file: Location | None = None

    def flush(self) -> None:
        self._uploads += 1
        file = self._folder / f"{self.name}.{self._uploads}{JOURNAL_SUFFIX}"
        file.write(b"".join(self.lines))
        self.remove()
        self._file = file

    def remove(self) -> None:
        if self._file:
            self._remover.remove(self._file)


class JournalReader:
    """Follows another writer's journal as it grows."""

    def __init__(self, file: Location) -> None:
        self.file = file
        self.size = 0
        """How much of the file has been looked at."""
        self._whole_lines_end = 0
        self._entries: dict[str, list[Entry]] = {}

    def read_on(self, file: Location, size: int) -> None:
        """Take in the new lines. `file` is the journal's latest upload."""
        # What follows the last line break is still being written, or was when the writer died.
        *lines, _ = read_part(file, self._whole_lines_end, size).split(b"\n")
        for line in lines:
            if entry := parse_line(line):
                self._entries.setdefault(entry.key, []).append(entry)
            elif self._whole_lines_end:
                log.warning("A line of the cache file %s is damaged. Its reply will be asked for again.", file)
            self._whole_lines_end += len(line) + 1
        self.file, self.size = file, size

    def find(self, key: str) -> list[Entry]:
        return self._entries.get(key, [])

    def entries(self) -> Iterator[Entry]:
        for entries in self._entries.values():
            yield from entries

    @property
    def totals(self) -> dict[Owner, Totals]:
        return totals_by_owner(self.entries())


def read_journal(file: Location, size: int) -> JournalReader:
    """Read a journal once."""
    reader = JournalReader(file)
    reader.read_on(file, size)
    return reader
