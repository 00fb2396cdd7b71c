"""Writing a local file under a hidden name, in steps that can each wait for room on the disk."""

import contextlib
import io
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

_Guard = Callable[[Callable[[], Any]], Any]
"""Carries out a step on a local file, and deals with its failure."""


class _GuardedFile(io.FileIO):
    """A new file whose writes go through a guard. One that fails has written nothing, so it can be repeated."""

    def __init__(self, path: Path, guard: _Guard) -> None:
        self._guard = guard
        path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(path, "w")

    def write(self, content: Any) -> int:
        return cast(int, self._guard(lambda: io.FileIO.write(self, content)))


@contextlib.contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside the target. Its file is deleted if the block fails."""
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


@contextlib.contextmanager
def opened_for_writing(path: Path, guard: _Guard) -> Iterator[IO[bytes]]:
    """Yield a new file, each write to which goes through the guard."""
    raw = guard(lambda: _GuardedFile(path, guard))
    file = io.BufferedWriter(raw)
    try:
        yield file
        file.close()
    finally:
        # After a failure, what is left in the buffer is dropped.
        with contextlib.suppress(OSError):
            raw.close()
