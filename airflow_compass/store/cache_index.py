"""Finding a key among the files of one model's cache."""

import bisect
import contextlib
import itertools
import logging
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from airflow_compass.errors import InputError
from airflow_compass.store import packs
from airflow_compass.store.disk_collections import DiskList
from airflow_compass.store.journal import LOG_SUFFIX, read_appended
from airflow_compass.store.location import Location

log = logging.getLogger(__name__)

_READERS = 16
_FILE_BITS = 24
_FILE_MASK = 2**_FILE_BITS - 1


class CacheIndex:
    """Knows from the files' headers which file holds which key. A file is unpacked when a key of it is first wanted.

    A cache may hold millions of replies that a shard never asks for. So the index spends only eight bytes on each:
    the high bits of the key's hash, and the file's number in the low bits.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._names: list[str] = []
        self._codes = array("q")
        self._lines = DiskList()
        self._unpacked: dict[int, dict[str, int]] = {}
        """By a file's number, the position in `_lines` of each of its keys."""
        # Twice: a writer that finishes meanwhile replaces its journal with a new segment.
        self._add_new_files()
        self._add_new_files()

    def lines(self, key: str) -> Iterator[bytes]:
        """Yield each stored line for this key. There is more than one if runs overlapped."""
        lowest = hash(key) & ~_FILE_MASK
        codes = self._codes
        position = bisect.bisect_left(codes, lowest)
        while position < len(codes) and codes[position] <= lowest | _FILE_MASK:
            number = codes[position] & _FILE_MASK
            if number not in self._unpacked and not self._unpack(number) and self._add_new_files():
                # The file was merged into a new one.
                yield from self.lines(key)
                return
            if key in self._unpacked[number]:
                yield self._lines[self._unpacked[number][key]]
            position += 1

    def _add_new_files(self) -> bool:
        """Index the files that have appeared since the last look. Returns whether there were any."""
        first = len(self._names)
        self._names += sorted(set(self._folder.names()).difference(self._names))
        numbers = range(first, len(self._names))
        if not numbers:
            return False
        with ThreadPoolExecutor(1 if self._folder.is_local else _READERS) as pool:
            new_codes = itertools.chain.from_iterable(pool.map(self._codes_of, numbers))
            self._codes = array("q", sorted(itertools.chain(self._codes, new_codes)))
        return True

    def _codes_of(self, number: int) -> "array[int]":
        file = self._folder / self._names[number]
        keys: Iterable[str] = ()
        if file.name.endswith(LOG_SUFFIX):
            # A journal's header lists no keys.
            self._unpack(number)
            keys = self._unpacked[number]
        elif file.name.endswith(packs.SUFFIX):
            with _skipping_unreadable(file):
                keys = packs.read_header(file).get("keys", ())
        return array("q", [hash(key) & ~_FILE_MASK | number for key in keys])

    def _unpack(self, number: int) -> bool:
        """Copy a file's lines to the local disk. Returns False if it is gone or unreadable."""
        file = self._folder / self._names[number]
        self._unpacked[number] = {}
        with _skipping_unreadable(file), packs.decoding(file):
            self._unpacked[number] = {key: self._lines.append(line) for key, line in _entries(file)}
            return True
        return False


def _entries(file: Location) -> Iterable[tuple[str, bytes]]:
    if file.name.endswith(LOG_SUFFIX):
        return read_appended(file)
    header, lines = packs.stream_pack(file)
    return zip(header["keys"], lines, strict=True)


@contextlib.contextmanager
def _skipping_unreadable(file: Location) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except (packs.DamagedError, InputError, ValueError):
        log.warning("Skipping the unreadable cache file %s; its replies will be asked for again.", file)
