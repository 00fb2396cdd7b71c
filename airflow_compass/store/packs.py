"""The store's bulk format: gzipped JSON Lines whose first line is a header with the format's version."""

import gzip
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic_core import from_json

from airflow_compass.errors import CompassError, InputError
from airflow_compass.records import FORMAT, Record
from airflow_compass.store.disk_collections import DiskList
from airflow_compass.store.location import Location

SUFFIX = ".jsonl.gz"
_FAST_COMPRESSION = 3
_GZIP = 16 + zlib.MAX_WBITS
# Small, since prompts that share their examples unpack to a hundred times as much.
_CHUNK = 2**14


class DamagedError(CompassError):
    """A stored file does not read back as it was written."""


class Pack:
    """A checked copy of a pack file. Iterating yields the lines after the header, and can be repeated."""

    def __init__(self, location: Location, scratch: DiskList | None = None) -> None:
        """`scratch` holds the compressed bytes. Many packs can share one, and so one temporary file."""
        self._scratch = DiskList() if scratch is None else scratch
        self._chunks = [self._scratch.append(chunk) for chunk in location.chunks(_CHUNK)]
        with decoding(location):
            self.header = parse_versioned(location, next(self._lines(), b""))
            # Only the end tells whether any of it can be trusted.
            self._count = sum(text.count(b"\n") for text in self._inflated()) - 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        return itertools.islice(self._lines(), 1, None)

    def _lines(self) -> Iterator[bytes]:
        unfinished: list[bytes] = []
        for text in self._inflated():
            *lines, rest = text.split(b"\n")
            if lines:
                lines[0] = b"".join([*unfinished, lines[0]])
                unfinished = []
                yield from lines
            unfinished.append(rest)

    def _inflated(self) -> Iterator[bytes]:
        inflater = zlib.decompressobj(_GZIP)
        for position in self._chunks:
            yield inflater.decompress(self._scratch[position])
        if not inflater.eof or inflater.unused_data:
            raise ValueError("it does not end where it should")


def line_of(record: Record) -> bytes:
    """Serialize a record as one line of a pack. Fields at their default are left out."""
    return record.__pydantic_serializer__.to_json(record, exclude_defaults=True)


def write_pack(location: Location, header: Mapping[str, Any], lines: Iterable[bytes]) -> None:
    """Write a pack, which appears whole or not at all."""
    deflater = zlib.compressobj(_FAST_COMPRESSION, wbits=_GZIP)
    with location.writing(durable=True) as file:
        for line in itertools.chain([json.dumps({"format": FORMAT, **header}).encode()], lines):
            file.write(deflater.compress(line + b"\n"))
        file.write(deflater.flush())


def read_header(location: Location) -> dict[str, Any]:
    """Return a pack's header, without fetching the rest."""
    with decoding(location), location.open() as file, gzip.open(file) as text:
        return parse_versioned(location, text.readline())


def parse_versioned(location: Location, content: bytes) -> dict[str, Any]:
    """Parse a stored JSON object, and refuse a format newer than this release's."""
    parsed = from_json(content)
    if not isinstance(parsed, dict) or not isinstance(parsed.get("format"), int):
        raise ValueError("it states no format")
    if parsed["format"] > FORMAT:
        raise InputError(f"{location} has format {parsed['format']}, from a newer airflow-compass. Upgrade to read it.")
    return parsed


@contextmanager
def decoding(location: Location) -> Iterator[None]:
    """Turn a failure to unpack or parse the file into a `DamagedError` that names it."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise DamagedError(f"{location} is damaged ({reason}). Run the stage that wrote it again.") from None
