"""A file or folder on an fsspec file system, with the few operations that every such system has."""

import contextlib
import errno
import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from fsspec.implementations.local import LocalFileSystem

from airflow_compass.errors import StoreError
from airflow_compass.filesystems import open_filesystem, request_seconds
from airflow_compass.store.drafts import draft_of, opened_for_writing
from airflow_compass.store.outages import impatient, patiently, refusal
from airflow_compass.store.scratch import no_scratch, scratch_file

Result = TypeVar("Result")

_SLOWEST_BYTES_PER_SECOND = 2**17
_COPIERS = 16


@dataclass(frozen=True)
class Location:
    """A local path or an object store's URL. `location / name` is a file or folder inside it.

    Each operation waits for a store that is down or full, and raises `StoreError` if it refuses or does not come back.
    Only a store that answers can say that a file is not there.
    """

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
        return cls(*open_filesystem(url, fail_fast=True), url.rstrip("/"))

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

    def info(self) -> dict[str, Any]:
        """Return fsspec's description of the file or folder, with its `type` and `size`."""
        return dict(self._ask(lambda: self.fs.info(self.path, **self._time_limit())))

    def size(self) -> int:
        return int(self.info()["size"])

    def version(self) -> str:
        """Return a token that changes whenever the file does."""
        return str(self._ask(lambda: self.fs.ukey(self.path)))

    def exists(self) -> bool:
        # fsspec's own `exists` takes any error for a no.
        try:
            self.info()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def has_content(self) -> bool:
        """Whether the file is there, and not withdrawn."""
        try:
            return bool(self.size())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def names(self) -> list[str]:
        """List the names in this folder, sorted. A folder that is not there has none."""
        if self.is_local:
            return sorted(self._local_names())
        return sorted(posixpath.basename(entry["name"].rstrip("/")) for entry in self._remote_entries())

    def sizes(self) -> dict[str, int]:
        """Return the size of each file in this folder, by its name. On an object store it is one listing."""
        if not self.is_local:
            files = (entry for entry in self._remote_entries() if entry["type"] == "file")
            return {posixpath.basename(file["name"]): file["size"] for file in files}
        while True:
            # A file that has gone since the listing may have a successor that the listing lacks.
            with contextlib.suppress(FileNotFoundError):
                return self._ask(lambda: {name: Path(self.path, name).lstat().st_size for name in self._local_names()})

    def find(self) -> list[str]:
        """List the files at any depth in this folder, by their paths within it. A folder that is not there has none."""

        def local_paths() -> list[str]:
            # Unless told otherwise, a walk leaves out the folders that it cannot read.
            walk = os.walk(self.path, onerror=_raise_unless_absent)
            return [f"{folder}/{name}" for folder, _, names in walk for name in names]

        try:
            paths = self._ask(local_paths if self.is_local else lambda: self.fs.find(self.path))
        except FileNotFoundError:
            return []
        return sorted(path.removeprefix(f"{self.path}/") for path in paths if path.rstrip("/") != self.path)

    def read(self) -> bytes:
        return cast(bytes, self._ask(lambda: self.fs.cat_file(self.path)))

    def read_range(self, start: int, stop: int) -> bytes:
        limit = self._time_limit(stop - start)
        return cast(bytes, self._ask(lambda: self.fs.cat_file(self.path, start=start, end=stop, **limit)))

    def open(self) -> IO[bytes]:
        """Open the file for reading. An object is first fetched to a disk, so no outage can cut the reading short."""
        if self.is_local:
            return self._ask(lambda: Path(self.path).open("rb"))
        with scratch_file() as copy:
            self._ask(lambda: self._download(copy))
            return copy.open("rb")

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield the content in chunks, for a file too large for memory."""
        with self.open() as file:
            position = 0

            def read_on() -> bytes:
                file.seek(position)
                return file.read(size)

            while chunk := self._ask(read_on) if self.is_local else read_on():
                position += len(chunk)
                yield chunk

    def write(self, content: bytes, *, durable: bool = True) -> None:
        """Replace the file, so that a reader sees all of the old content or all of the new."""
        if not self.is_local:
            self._change(lambda: self.fs.pipe_file(self.path, content, **self._time_limit(len(content))))
            return

        def write_whole() -> None:
            with draft_of(Path(self.path)) as draft:
                draft.parent.mkdir(parents=True, exist_ok=True)
                with draft.open("wb") as file:
                    file.write(content)
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                draft.replace(self.path)

        self._change(write_whole, writes=bool(content))

    @contextlib.contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[IO[bytes]]:
        """Replace the file piece by piece, for content too large to hold. Nothing shows before the end."""
        if not self.is_local:
            with scratch_file() as copy:
                with opened_for_writing(copy, _on_scratch) as file:
                    yield file
                limit = self._time_limit(copy.stat().st_size)
                self._change(lambda: self.fs.put_file(str(copy), self.path, **limit))
            return
        with draft_of(Path(self.path)) as draft:
            with opened_for_writing(draft, lambda step: self._change(step, writes=False)) as file:
                yield file
                file.flush()
                size = file.tell()
                # Neither is tried again: after a failure the data is lost, and a second try would report success.
                with impatient():
                    if durable:
                        self._change(lambda: os.fsync(file.fileno()), writes=False)
                    self._change(file.close, writes=False)
            self._change(lambda: draft.replace(self.path), writes=size > 0)

    def claim(self) -> bool:
        """Take this folder, unless another has. Of all who try, at most one gets True.

        Not every object store can create a file exclusively. So each writes its mark and then looks for others',
        and of two at once at least one sees the other.
        """
        if self.names():
            return False
        mark = self / uuid.uuid4().hex
        if self.is_local and not self._change(self._create_folder, writes=False):
            return False
        mark.write(b"")
        if self.names() == [mark.name]:
            return True
        mark.remove()
        return False

    def remove(self) -> None:
        """Delete the file or folder, if the store allows it. s3fs does not even report each delete that S3 refuses."""
        self._delete(lambda: self.fs.rm(self.path, recursive=True))

    def remove_file(self) -> bool:
        """Delete a file, in one request. Returns False if the store does not allow it."""
        return self._delete(lambda: self.fs.rm_file(self.path, **self._time_limit()))

    def withdraw_file(self) -> None:
        """Delete a file in one request, or empty it if the store does not allow that."""
        if not self.remove_file():
            self.write(b"")

    def withdraw(self) -> None:
        """Remove a file that must not be read again. Where we may write but not delete, it is emptied instead."""
        self.remove()
        if self.has_content():
            self.write(b"")

    def copy_to(self, target: "Location") -> None:
        """Copy a folder's files, each whole or not at all. A folder that is not there has none."""

        def copy(name: str) -> None:
            with (self / name).open() as source, (target / name).writing() as file:
                shutil.copyfileobj(source, file)

        with ThreadPoolExecutor(_COPIERS) as pool:
            list(pool.map(copy, self.find()))

    def _ask(self, operation: Callable[[], Result]) -> Result:
        return patiently(self.url, operation, writes=False)

    def _change(self, operation: Callable[[], Result], *, writes: bool = True) -> Result:
        try:
            return patiently(self.url, operation, writes=writes)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise refusal(self.url, error) from None

    def _delete(self, operation: Callable[[], object]) -> bool:
        try:
            self._ask(operation)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except StoreError as error:
            if error.retryable:
                raise
            return False
        return True

    def _time_limit(self, size: int = 0) -> dict[str, float]:
        """Return the argument that bounds a whole call. The SDKs' own limits miss an upload that is never taken."""
        if not self.fs.async_impl:
            return {}
        return {"timeout": request_seconds() + size / _SLOWEST_BYTES_PER_SECOND}

    def _local_names(self) -> list[str]:
        try:
            return self._ask(lambda: os.listdir(self.path))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _remote_entries(self) -> list[dict[str, Any]]:
        try:
            entries = self._ask(lambda: self.fs.ls(self.path, detail=True))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [entry for entry in entries if entry["name"].rstrip("/") != self.path]

    def _download(self, copy: Path) -> None:
        try:
            self.fs.get_file(self.path, str(copy))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise no_scratch(error) from None
            raise

    def _create_folder(self) -> bool:
        """Return False if it is there already."""
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        try:
            Path(self.path).mkdir()
        except FileExistsError:
            return False
        return True


def _on_scratch(step: Callable[[], Result]) -> Result:
    try:
        return step()
    except OSError as error:
        raise no_scratch(error) from None


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
