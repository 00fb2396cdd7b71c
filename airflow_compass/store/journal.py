"""Saving replies one by one, so that a killed process loses next to none."""

import json
import logging
import threading
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from airflow_compass.records import FORMAT
from airflow_compass.store import packs
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.location import Location

log = logging.getLogger(__name__)

LOG_SUFFIX = ".journal"
FLUSH_SECONDS = 2.0


class Journal(Protocol):
    """Holds replies until they are joined into one segment of the cache."""

    files: list[Location]
    """What it has written so far."""

    def add(self, key: str, line: bytes) -> None:
        """Save one serialized reply under its request's key."""

    def close(self) -> None:
        """Stop writing. The files stay."""


def open_journal(folder: Location, header: Mapping[str, Any]) -> Journal:
    """Start a journal of the kind that suits the folder's file system."""
    return _AppendedFile(folder, header) if folder.is_local else _TimedSegments(folder, header)


def write_segment(folder: Location, header: Mapping[str, Any], entries: DiskDict[str]) -> Location:
    """Store replies in a new, immutable file whose header lists their keys."""
    segment = folder / f"{uuid.uuid4().hex}{packs.SUFFIX}"
    packs.write_pack(segment, {**header, "keys": list(entries)}, (line for _, line in entries.items()))
    return segment


def read_appended(location: Location) -> Iterator[tuple[str, bytes]]:
    """Yield the key and the reply of each complete line of a journal file."""
    with packs.decoding(location), location.open() as file:
        packs.parse_versioned(location, file.readline())
        for line in file:
            # A line without its end was being written when the process died.
            if line.endswith(b"\n"):
                key, _, reply = line.partition(b" ")
                yield key.decode(errors="replace"), reply[:-1]


class _AppendedFile:
    """On a disk, each reply reaches the operating system before `add` returns."""

    def __init__(self, folder: Location, header: Mapping[str, Any]) -> None:
        self.files = [folder / f"{uuid.uuid4().hex}{LOG_SUFFIX}"]
        Path(folder.path).mkdir(parents=True, exist_ok=True)
        self._file = Path(self.files[0].path).open("xb")  # noqa: SIM115
        self._file.write(json.dumps({"format": FORMAT, **header}).encode() + b"\n")

    def add(self, key: str, line: bytes) -> None:
        self._file.write(b"%s %s\n" % (key.encode(), line))
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class _TimedSegments:
    """Objects cannot be appended to, so a thread writes a small segment every few seconds."""

    def __init__(self, folder: Location, header: Mapping[str, Any]) -> None:
        self.files: list[Location] = []
        self._folder, self._header = folder, header
        self._unsaved: deque[tuple[str, bytes]] = deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._flush_until_closed, name="compass-journal", daemon=True)
        self._thread.start()

    def add(self, key: str, line: bytes) -> None:
        self._unsaved.append((key, line))

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _flush_until_closed(self) -> None:
        while not self._closing.wait(FLUSH_SECONDS):
            unsaved = [self._unsaved.popleft() for _ in range(len(self._unsaved))]
            if not unsaved:
                continue
            try:
                self.files.append(write_segment(self._folder, self._header, DiskDict(unsaved)))
            except Exception as error:
                log.warning("Could not save %d replies to %s yet: %s", len(unsaved), self._folder, error)
                self._unsaved.extend(unsaved)
