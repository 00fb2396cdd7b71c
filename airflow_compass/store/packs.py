"""The store's formats: packs, which are gzipped JSON Lines under a header, and JSON files. Both have a checksum."""

import collections
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from isal import isal_zlib
from pydantic_core import from_json

from airflow_compass.errors import CompassError, InputError
from airflow_compass.records import FORMAT, Record
from airflow_compass.records.mending import json_of
from airflow_compass.store.disk_collections import DiskList
from airflow_compass.store.location import Location

Stored = TypeVar("Stored", bound=Record)

SUFFIX = ".jsonl.gz"
_GZIP = 16 + zlib.MAX_WBITS
# Small, since prompts that share their examples unpack to a hundred times as much.
_CHUNK = 2**14
_PEEK_BYTES = 2**18
_CHECKSUM = re.compile(rb',\n  "checksum": "([0-9a-f]{8})"\n}\n')
_CHECKSUM_BYTES = len(',\n  "checksum": "00000000"\n}\n')


class DamagedError(CompassError):
    """A stored file does not read back as it was written."""


class Pack:
    """A checked copy of a pack file. Iterating yields the lines after the header, and can be repeated."""

    def __init__(self, location: Location, scratch: DiskList | None = None) -> None:
        """`scratch` holds the compressed bytes. Many packs can share one, and so one temporary file."""
        self._scratch = DiskList() if scratch is None else scratch
        self._chunks = [self._scratch.append(chunk) for chunk in location.chunks(_CHUNK)]
        with decoding(location):
            texts = self._inflated()
            first_line = next(_split_lines(texts), b"")
            # Only the checksum at the end tells whether any of it can be trusted.
            collections.deque(texts, maxlen=0)
            self.header = parse_versioned(location, first_line)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __iter__(self) -> Iterator[bytes]:
        return itertools.islice(_split_lines(self._inflated()), 1, None)

    def _inflated(self) -> Iterator[bytes]:
        return _inflate(self._scratch[position] for position in self._chunks)


def _inflate(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(_GZIP)
    for chunk in chunks:
        yield inflater.decompress(chunk)
    if not inflater.eof or inflater.unused_data:
        raise ValueError("it does not end where it should")


def _split_lines(texts: Iterable[bytes]) -> Iterator[bytes]:
    unfinished: list[bytes] = []
    for text in texts:
        # On long lines this is several times as fast as bytes.split.
        for line in io.BytesIO(text):
            if not line.endswith(b"\n"):
                unfinished.append(line)
            elif unfinished:
                yield b"".join([*unfinished, line[:-1]])
                unfinished = []
            else:
                yield line[:-1]


def line_of(record: Record) -> bytes:
    """Serialize a record as one line of a pack. Fields at their default are left out."""
    return json_of(record, exclude_defaults=True)


def record_of(record_type: type[Stored], line: bytes) -> Stored:
    """Parse one line of a pack."""
    record: Stored = record_type.__pydantic_validator__.validate_json(line)
    return record


def write_pack(location: Location, header: Mapping[str, Any], lines: Iterable[bytes]) -> None:
    """Write a pack, which appears whole or not at all."""
    # ISA-L writes ordinary gzip, about six times as fast as zlib and as small.
    deflater = isal_zlib.compressobj(wbits=_GZIP)
    with location.writing(durable=True) as file:
        for line in itertools.chain([json.dumps({"format": FORMAT, **header}).encode()], lines):
            file.write(deflater.compress(line + b"\n"))
        file.write(deflater.flush())


def peek_header(location: Location, size: int) -> dict[str, Any]:
    """Return the header of a pack of this size without fetching the rest, and so without checking it."""

    def chunks() -> Iterator[bytes]:
        for start in range(0, size, _PEEK_BYTES):
            fetched = io.BytesIO(location.read_range(start, min(start + _PEEK_BYTES, size)))
            while chunk := fetched.read(_CHUNK):
                yield chunk

    with decoding(location):
        return parse_versioned(location, next(_split_lines(_inflate(chunks())), b""))


def document_of(record: Record) -> bytes:
    """Serialize a record as a JSON file. Its last field is a checksum of all that comes before."""
    fields = json_of(record, indent=2).removesuffix(b"\n}")
    return b'%b,\n  "checksum": "%08x"\n}\n' % (fields, zlib.crc32(fields))


def parse_document(location: Location, content: bytes) -> dict[str, Any]:
    """Parse what `document_of` made, inside `decoding`. A file of release 0.1 has no checksum."""
    parsed = parse_versioned(location, content)
    ending = _CHECKSUM.fullmatch(content[-_CHECKSUM_BYTES:])
    if ending and int(ending[1], 16) != zlib.crc32(memoryview(content)[:-_CHECKSUM_BYTES]):
        raise ValueError("its checksum does not match")
    parsed.pop("checksum", None)
    return parsed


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
    # isal's stubs declare its error class as an instance.
    except (gzip.BadGzipFile, EOFError, zlib.error, isal_zlib.error, ValueError) as error:  # type: ignore[misc]
        reason = str(error).partition("\n")[0]
        raise DamagedError(f"{location} is damaged ({reason}). Run the stage that wrote it again.") from None
