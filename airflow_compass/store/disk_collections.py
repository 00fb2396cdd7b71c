"""Keeping many byte strings in a temporary file, so that memory does not grow with them."""

import contextlib
import tempfile
import threading
import weakref
from array import array
from collections.abc import Hashable, Iterable, Iterator
from typing import IO, Generic, TypeVar

from airflow_compass.store.scratch import no_scratch

Key = TypeVar("Key", bound=Hashable)

_BYTES_IN_MEMORY = 2**19
_BUFFER_BYTES = 2**16


class DiskList:
    """An append-only list of byte strings in a temporary file, which is deleted with the list.

    After one I/O error, every later access raises too, since the content can no longer be trusted.
    """

    def __init__(self, items: Iterable[bytes] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, buffering=_BUFFER_BYTES)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._offsets = array("Q", [0])
        self._at_end = True
        self._error: OSError | None = None
        self._lock = threading.Lock()
        for item in items:
            self.append(item)

    def append(self, item: bytes) -> int:
        """Add an item, and return its position."""
        with self._lock:
            try:
                if not self._error:
                    # Seeking would flush the buffer.
                    if not self._at_end:
                        self._file.seek(self._offsets[-1])
                        self._at_end = True
                    self._file.write(item)
                    self._offsets.append(self._offsets[-1] + len(item))
                    return len(self._offsets) - 2
            except OSError as error:
                self._error = error
            raise no_scratch(self._error)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @property
    def total_bytes(self) -> int:
        return self._offsets[-1]

    def __getitem__(self, position: int) -> bytes:
        start, stop = self._offsets[position], self._offsets[position + 1]
        with self._lock:
            try:
                if not self._error:
                    self._at_end = False
                    self._file.seek(start)
                    return self._file.read(stop - start)
            except OSError as error:
                self._error = error
            raise no_scratch(self._error)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):
        file.close()


class DiskDict(Generic[Key]):
    """A dict of which only the keys are in memory."""

    def __init__(self, items: Iterable[tuple[Key, bytes]] = ()) -> None:
        self._values = DiskList()
        self._positions = {key: self._values.append(value) for key, value in items}

    def __len__(self) -> int:
        return len(self._positions)

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __getitem__(self, key: Key) -> bytes:
        return self._values[self._positions[key]]

    def __setitem__(self, key: Key, value: bytes) -> None:
        self._positions[key] = self._values.append(value)

    def __delitem__(self, key: Key) -> None:
        del self._positions[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._positions)

    def items(self) -> Iterator[tuple[Key, bytes]]:
        return ((key, self[key]) for key in self)
