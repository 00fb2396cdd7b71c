"""Reading the cache files of format 1. Each is a pack whose header lists its keys, or a journal without checksums."""

import bisect
import contextlib
import itertools
import logging
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from airflow_compass.errors import InputError
from airflow_compass.store import packs
from airflow_compass.store.cache.entries import Entry, Owner, Totals, parse_line, totals_by_owner
from airflow_compass.store.disk_collections import DiskList
from airflow_compass.store.location import Location

log = logging.getLogger(__name__)

_JOURNAL_SUFFIX = ".journal"
_READERS = 16
_FILE_BITS = 24
_FILE_MASK = 2**_FILE_BITS - 1


def is_format1(file_name: str) -> bool:
    """Whether a file of the cache is a pack or a journal of format 1."""
    return file_name.endswith(packs.SUFFIX) or file_name.partition(".")[2] == _JOURNAL_SUFFIX[1:]


class Format1File:
    """One file of format 1. If it is damaged or gone, it has no entries."""

    def __init__(self, file: Location, size: int) -> None:
        self.file, self.size = file, size
        self.version = f"{file.name} {size}"
        """What a segment says that it covers. A journal may have grown since."""
        self._is_journal = file.name.endswith(_JOURNAL_SUFFIX)

    def keys(self) -> list[str]:
        """Return its keys. Of a pack only the header is fetched, since `entries` checks all of it."""
        if self._is_journal:
            return [entry.key for entry in self.entries()]
        with self._skipping_unreadable():
            return list(packs.peek_header(self.file, self.size)["keys"])
        return []

    def entries(self) -> Iterator[Entry]:
        with self._skipping_unreadable():
            yield from self._journal_entries() if self._is_journal else self._pack_entries()

    @property
    def totals(self) -> dict[Owner, Totals]:
        if self._is_journal:
            return totals_by_owner(self.entries())
        with self._skipping_unreadable():
            header = packs.peek_header(self.file, self.size)
            owner, created = _owner_and_time(header)
            return {owner: Totals(replies=len(header["keys"]), oldest=created)}
        return {}

    def _pack_entries(self) -> Iterator[Entry]:
        pack = packs.Pack(self.file)
        owner, created = _owner_and_time(pack.header)
        for key, reply in zip(pack.header["keys"], pack, strict=True):
            yield Entry(key, owner, created, reply)

    def _journal_entries(self) -> Iterator[Entry]:
        with self.file.open() as file:
            owner, created = _owner_and_time(packs.parse_versioned(self.file, file.readline()))
            for line in file:
                # A line without its end was being written when the process died.
                if line.endswith(b"\n"):
                    key, _, reply = line.partition(b" ")
                    yield Entry(key.decode(errors="replace"), owner, created, reply[:-1])

    @contextlib.contextmanager
    def _skipping_unreadable(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except (packs.DamagedError, InputError, ValueError, KeyError, TypeError):
            log.warning("Skipping the unreadable cache file %s; its replies will be asked for again.", self.file)


def _owner_and_time(header: dict[str, Any]) -> tuple[Owner, int]:
    return Owner(header["model"], header["dataset"]), int(datetime.fromisoformat(header["created"]).timestamp())


class Format1Index:
    """Knows which of some files of format 1 holds which key. A file is unpacked when a key of it is first wanted.

    They may hold millions of replies that a shard never asks for. So the index spends only eight bytes on each:
    the high bits of the key's hash, and the file's number in the low bits.
    """

    def __init__(self) -> None:
        self.files: list[Format1File] = []
        self._codes = array("q")
        self._lines = DiskList()
        self._unpacked: dict[int, dict[str, int]] = {}
        """By a file's number, the position in `_lines` of each of its keys."""

    def add(self, files: Iterable[Format1File]) -> None:
        """Index those of the files that are new."""
        known = {file.version for file in self.files}
        new_files = [file for file in files if file.version not in known]
        if not new_files:
            return
        with ThreadPoolExecutor(_READERS) as pool:
            new_codes = pool.map(_codes_of, new_files, itertools.count(len(self.files)))
            self._codes = array("q", sorted(itertools.chain(self._codes, *new_codes)))
        self.files += new_files

    def find(self, key: str) -> Iterator[Entry]:
        lowest = hash(key) & ~_FILE_MASK
        position = bisect.bisect_left(self._codes, lowest)
        while position < len(self._codes) and self._codes[position] <= lowest | _FILE_MASK:
            positions = self._unpack(self._codes[position] & _FILE_MASK)
            if key in positions and (entry := parse_line(self._lines[positions[key]])):
                yield entry
            position += 1

    def _unpack(self, number: int) -> dict[str, int]:
        if number not in self._unpacked:
            entries = self.files[number].entries()
            self._unpacked[number] = {entry.key: self._lines.append(entry.line()) for entry in entries}
        return self._unpacked[number]


def _codes_of(file: Format1File, number: int) -> "array[int]":
    return array("q", [hash(key) & ~_FILE_MASK | number for key in file.keys()])  # noqa: SIM118
