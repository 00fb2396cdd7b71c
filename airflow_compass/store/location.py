"""A file or folder on an fsspec file system, with the few operations that every such system has."""

import contextlib
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from fsspec.implementations.local import LocalFileSystem

from airflow_compass.filesystems import open_filesystem
from airflow_compass.store.scratch import scratch_file

_READ_AHEAD = 2**18
_COPIERS = 16


@dataclass(frozen=True)
class Location:
    """A local path or an object store's URL. `location / name` is a file or folder inside it."""

    fs: Any
    path: str
    url: str

    @classmethod
    def of(cls, url: str | os.PathLike[str]) -> "Location":
        """Return the location of a path or a URL. Nothing is read."""
        url = os.fspath(url)
        protocol, separator, _ = url.partition("://")
        if not separator or protocol == "file":
            path = str(Path(url.removeprefix("file://")).expanduser().absolute())
            return cls(LocalFileSystem(), path, path)
        return cls(*open_filesystem(url), url.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path}/{name}", f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.fs, posixpath.dirname(self.path), posixpath.dirname(self.url))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def names(self) -> list[str]:
        """List the names in this folder, sorted. A folder that is not there has none."""
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(posixpath.basename(path) for path in paths if path != self.path)

    def sizes(self) -> dict[str, int]:
        """Return the size of each file in this folder, by its name. On an object store it is one listing."""
        if not self.is_local:
            try:
                entries = self.fs.ls(self.path, detail=True)
            except FileNotFoundError:
                return {}
            return {posixpath.basename(entry["name"]): entry["size"] for entry in entries if entry["type"] == "file"}
        while True:
            # A file that has gone since the listing may have a successor that the listing lacks.
            with contextlib.suppress(FileNotFoundError):
                return {name: Path(self.path, name).lstat().st_size for name in self._local_names()}

    def _local_names(self) -> list[str]:
        try:
            return os.listdir(self.path)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self) -> bytes:
        return cast(bytes, self.fs.cat_file(self.path))

    def read_range(self, start: int, stop: int) -> bytes:
        return cast(bytes, self.fs.cat_file(self.path, start=start, end=stop))

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], self.fs.open(self.path, "rb", block_size=_READ_AHEAD))

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield the content in chunks, for a file too large for memory. An object is first fetched to a disk."""
        with contextlib.ExitStack() as stack:
            path = Path(self.path)
            if not self.is_local:
                path = stack.enter_context(scratch_file())
                self.fs.get_file(self.path, str(path))
            with path.open("rb") as file:
                while chunk := file.read(size):
                    yield chunk

    def write(self, content: bytes) -> None:
        """Replace the file, so that a reader sees all of the old content or all of the new."""
        if not self.is_local:
            self.fs.pipe_file(self.path, content)
            return
        with self.writing(durable=True) as file:
            file.write(content)

    @contextlib.contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[IO[bytes]]:
        """Replace the file piece by piece, for content too large to hold. Nothing shows before the end."""
        if not self.is_local:
            with scratch_file() as copy:
                with copy.open("wb") as file:
                    yield file
                self.fs.put_file(str(copy), self.path)
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def claim(self) -> bool:
        """Take this folder, unless another has. Of all who try, at most one gets True.

        Not every object store can create a file exclusively. So each writes its mark and then looks for others',
        and of two at once at least one sees the other.
        """
        if self.names():
            return False
        mark = self / uuid.uuid4().hex
        if self.is_local:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            try:
                Path(self.path).mkdir()
            except FileExistsError:
                return False
        mark.write(b"")
        if self.names() == [mark.name]:
            return True
        mark.remove()
        return False

    def remove(self) -> None:
        """Delete the file or folder, if the store allows it. s3fs does not even report each delete that S3 refuses."""
        with contextlib.suppress(FileNotFoundError, PermissionError):
            self.fs.rm(self.path, recursive=True)

    def remove_file(self) -> bool:
        """Delete a file, in one request. Returns False if the store does not allow it."""
        try:
            self.fs.rm_file(self.path)
        except FileNotFoundError:
            pass
        except PermissionError:
            return False
        return True

    def withdraw(self) -> None:
        """Remove a file that must not be read again. Where we may write but not delete, it is emptied instead."""
        self.remove()
        if self.has_content():
            self.write(b"")

    def has_content(self) -> bool:
        """Whether the file is there, and not withdrawn."""
        try:
            return bool(self.fs.size(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def copy_to(self, target: "Location") -> None:
        """Copy a folder's files, each whole or not at all. A folder that is not there has none."""

        def copy(path: str) -> None:
            name = path.removeprefix(f"{self.path}/")
            with (self / name).open() as source, (target / name).writing() as file:
                shutil.copyfileobj(source, file)

        with ThreadPoolExecutor(_COPIERS) as pool:
            list(pool.map(copy, self.fs.find(self.path)))
