"""Keeping replies on this machine's disk until the store has them.

Each writer holds a lock on its spool file. So a file that is not locked belongs to a writer that has ended or died, and
the next reader of that cache on this machine stores what is in it.
"""

import contextlib
import fcntl
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from airflow_compass.digest import digest
from airflow_compass.filesystems import user_cache_dir
from airflow_compass.store.location import Location

_KEPT_SECONDS = 30 * 86_400


def spool_dir() -> Path:
    """Return the folder of this user's spool files."""
    return user_cache_dir() / "spool"


class Spool:
    """One writer's spool file. Where this machine has no room for it, it keeps nothing, and raises nothing.

    Attributes:
        path: The file, or None if it could not be made.
    """

    def __init__(self, folder: Location, writer: str) -> None:
        self.path: Path | None = None
        self.is_whole = True
        """Whether it holds each line that it was given."""
        self._file: IO[bytes] | None = None
        # A user without a home folder gets a RuntimeError.
        with contextlib.suppress(OSError, RuntimeError):
            spool_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
            # It takes its name only once it is locked.
            draft = spool_dir() / writer
            self._file = draft.open("ab", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self.path = draft.rename(spool_dir() / f"{digest(folder.url)}.{writer}")
            _remove_forgotten_files()

    def add(self, line: bytes) -> None:
        try:
            is_written = self._file is not None and self._file.write(line) == len(line)
        except OSError:
            is_written = False
        self.is_whole = self.is_whole and is_written

    def keep_only(self, lines: Iterable[bytes]) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.truncate(0)
                self.is_whole = True
        for line in lines:
            self.add(line)

    def close(self, *, keep: bool) -> None:
        with contextlib.suppress(OSError):
            if self.path and not keep:
                self.path.unlink()
        if self._file:
            self._file.close()
            self._file = None


def abandoned_spools(folder: Location) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the id and the spool file of each writer of this folder that is gone. The file is removed afterwards."""
    try:
        paths = list(spool_dir().glob(f"{digest(folder.url)}.*"))
    except (OSError, RuntimeError):
        return
    for path in paths:
        if file := _open_if_abandoned(path):
            with file:
                yield path.suffix[1:], file
                path.unlink(missing_ok=True)


def _open_if_abandoned(path: Path) -> IO[bytes] | None:
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        # NFS gives an exclusive lock only on a file that is open for writing.
        file = stack.enter_context(path.open("r+b"))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stack.pop_all()
        return file
    return None


def _remove_forgotten_files() -> None:
    for path in spool_dir().iterdir():
        if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
            path.unlink()
