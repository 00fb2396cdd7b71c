"""A segment: an immutable file of entries with an index, of which a reader fetches only the parts that it needs.

It is a row of gzip members: blocks of entries, pages of the index, a footer that says where those lie, and a trailer
of fixed size that says where the footer lies. Entries stay in the order in which they were stored, so that the replies
of one shard lie together. The index is sorted by the hash of the key, and names the block.
"""

import bisect
import contextlib
import gzip
import hashlib
import itertools
import json
import logging
import struct
import uuid
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from typing import IO

from isal import isal_zlib

from airflow_compass.store import packs
from airflow_compass.store.cache.entries import (
    CACHE_FORMAT,
    SEGMENT_SUFFIX,
    Entry,
    Owner,
    Totals,
    parse_line,
    totals_by_owner,
)
from airflow_compass.store.cache.ranges import RangeReader
from airflow_compass.store.disk_collections import DiskList
from airflow_compass.store.location import Location

log = logging.getLogger(__name__)

_BLOCK_BYTES = 2**16
_CODES_PER_PAGE = 2**17
# A code of the index is 40 bits of the key's hash, followed by the block's number.
_HASH_BYTES = 5
_BLOCK_BITS = 24
_BLOCK_MASK = 2**_BLOCK_BITS - 1
_GZIP = 16 + zlib.MAX_WBITS


def key_code(key: str) -> int:
    """Return the lowest code that the index can have for this key."""
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=_HASH_BYTES).digest()) << _BLOCK_BITS


def _trailer(footer_start: int) -> bytes:
    return gzip.compress(b"%020d\n" % footer_start, compresslevel=0, mtime=0)


_TRAILER_BYTES = len(_trailer(0))


def write_segment(folder: Location, entries: Iterable[Entry], covers: Iterable[str] = (), name: str = "") -> None:
    """Store entries in a new segment, each distinct one once.

    Args:
        folder: A model's folder in the cache.
        entries: What to store.
        covers: The `version` of each file of format 1 whose entries are all among these.
        name: The start of the file's name, which must be new.
    """
    with (folder / f"{name or uuid.uuid4().hex}{SEGMENT_SUFFIX}").writing(durable=True) as file:
        builder = _SegmentBuilder(file)
        for entry in entries:
            builder.add(entry)
        builder.finish(sorted(covers))


class _SegmentBuilder:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._written = 0
        self._block = bytearray()
        self._block_bounds = [0]
        self._codes = array("Q")
        self._line_hashes: set[int] = set()
        self._totals: dict[Owner, Totals] = defaultdict(Totals)

    def add(self, entry: Entry) -> None:
        line = entry.line()
        if hash(line) in self._line_hashes:
            return
        self._line_hashes.add(hash(line))
        self._totals[entry.owner].add(entry)
        self._codes.append(key_code(entry.key) | len(self._block_bounds) - 1)
        self._block += line
        if len(self._block) >= _BLOCK_BYTES:
            self._end_block()

    def finish(self, covers: list[str]) -> None:
        if self._block:
            self._end_block()
        codes = sorted(self._codes)
        page_bounds = [self._written]
        for start in range(0, len(codes), _CODES_PER_PAGE):
            page = codes[start : start + _CODES_PER_PAGE]
            page_bounds.append(self._write_member(struct.pack(f"<{len(page)}Q", *page)))
        footer = {
            "format": CACHE_FORMAT,
            "blocks": self._block_bounds,
            "pages": page_bounds,
            "first_codes": codes[::_CODES_PER_PAGE],
            "totals": [[*owner, *astuple(totals)] for owner, totals in self._totals.items()],
            "covers": covers,
        }
        self._write_member(b"\n%s\n" % json.dumps(footer).encode())
        self._file.write(_trailer(page_bounds[-1]))

    def _end_block(self) -> None:
        self._block_bounds.append(self._write_member(bytes(self._block)))
        self._block.clear()

    def _write_member(self, content: bytes) -> int:
        """Write one gzip member, and return where it ends."""
        member = isal_zlib.compress(content, wbits=_GZIP)
        self._file.write(member)
        self._written += len(member)
        return self._written


class Segment:
    """A segment that is open for reading. Damage costs at most the entries of the block in which it lies.

    Each method raises `FileNotFoundError` if the file has been merged into another meanwhile.

    Attributes:
        totals: What each owner has in it.
        covers: The files of format 1 that it holds a copy of.
    """

    def __init__(self, file: Location, size: int) -> None:
        self.file, self.size = file, size
        self.totals: dict[Owner, Totals] = {}
        self.covers: list[str] = []
        self.has_damaged_index = False
        self._ranges = RangeReader(file, size)
        self._block_bounds: list[int] = []
        self._page_bounds: list[int] = []
        self._first_codes: list[int] = []
        self._pages: dict[int, array[int]] = {}
        self._unpacked_blocks: set[int] = set()
        self._lines = DiskList()
        self._positions: dict[str, tuple[int, ...]] = {}
        try:
            self._read_footer()
        except packs.DamagedError:
            self._unpack_without_index()

    def find(self, key: str, code: int) -> list[Entry]:
        """Return the entries with this key. `code` is its `key_code`."""
        try:
            blocks = self._blocks_of(code)
        except packs.DamagedError:
            self._unpack_without_index()
            blocks = []
        for number in blocks:
            if number not in self._unpacked_blocks:
                self._keep(self._block_lines(number))
                self._unpacked_blocks.add(number)
        return [entry for position in self._positions.get(key, ()) if (entry := parse_line(self._lines[position]))]

    def entries(self) -> Iterator[Entry]:
        """Yield all of its entries that are whole."""
        lines: Iterable[bytes] = self._lines
        if not self.has_damaged_index:
            lines = itertools.chain.from_iterable(map(self._block_lines, range(len(self._block_bounds) - 1)))
        return filter(None, map(parse_line, lines))

    def _read_footer(self) -> None:
        footer_end = max(self.size - _TRAILER_BYTES, 0)
        with packs.decoding(self.file):
            footer_start = int(self._member(footer_end, self.size))
            footer = json.loads(self._member(footer_start, footer_end))
        self._block_bounds, self._page_bounds = footer["blocks"], footer["pages"]
        self._first_codes, self.covers = footer["first_codes"], footer["covers"]
        self.totals = {Owner(model, dataset): Totals(*counts) for model, dataset, *counts in footer["totals"]}

    def _blocks_of(self, code: int) -> list[int]:
        blocks = []
        # The codes of one key may go on in the next page.
        first_page = max(bisect.bisect_left(self._first_codes, code) - 1, 0)
        for number in range(first_page, bisect.bisect_right(self._first_codes, code | _BLOCK_MASK)):
            page = self._page(number)
            position = bisect.bisect_left(page, code)
            while position < len(page) and page[position] <= code | _BLOCK_MASK:
                blocks.append(page[position] & _BLOCK_MASK)
                position += 1
        return blocks

    def _page(self, number: int) -> "array[int]":
        if number not in self._pages:
            content = self._member(self._page_bounds[number], self._page_bounds[number + 1])
            self._pages[number] = array("Q", struct.unpack(f"<{len(content) // 8}Q", content))
        return self._pages[number]

    def _block_lines(self, number: int) -> list[bytes]:
        try:
            return self._member(self._block_bounds[number], self._block_bounds[number + 1]).split(b"\n")[:-1]
        except packs.DamagedError:
            log.warning("A part of the cache file %s is damaged. Its replies will be asked for again.", self.file)
            return []

    def _member(self, start: int, stop: int) -> bytes:
        compressed = self._ranges.read(start, stop)
        with packs.decoding(self.file):
            return isal_zlib.decompress(compressed, wbits=_GZIP)

    def _keep(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            if entry := parse_line(line):
                self._positions[entry.key] = (*self._positions.get(entry.key, ()), self._lines.append(line))

    def _unpack_without_index(self) -> None:
        log.warning("The index of the cache file %s is damaged, so the whole file is read.", self.file)
        # Each line has a checksum of its own, so all that comes before the damage can be trusted.
        with (
            contextlib.suppress(packs.DamagedError),
            packs.decoding(self.file),
            self.file.open() as file,
            gzip.open(file) as lines,
        ):
            self._keep(lines)
        self.has_damaged_index = True
        self._first_codes = []
        self.totals = totals_by_owner(self.entries())


def covered_by(segments: Iterable[Segment]) -> set[str]:
    """Return the `version` of each file of format 1 that any of these segments has a copy of."""
    return {version for segment in segments for version in segment.covers}
