"""A run's images, each stored once for its work dir, under the name that its content gives it."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Protocol

from airflow_compass.errors import InputError
from airflow_compass.store.hard_links import link, other_runs
from airflow_compass.store.location import Location

# Each holds an image in memory.
_WRITERS = 8


class ImageContents(Protocol):
    """Images by name. Each is read only when it is asked for."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[str]: ...

    def __getitem__(self, name: str, /) -> bytes: ...


class Images:
    """Where a run's images are.

    On a disk they are in the run's folder, as hard links to those of other runs. Object storage has no links, so there
    all runs use one folder beside them.
    """

    def __init__(self, run: Location) -> None:
        self._run = run
        self._folder = run / "images"
        self._shared_folder = run.parent / ".images"

    def write(self, images: ImageContents) -> None:
        """Store the images that the work dir lacks, or of which it has only a damaged copy."""
        if not len(images):
            return
        if self._run.is_local:
            folder = self._folder
            missing = self._link_from_other_runs(name for name in images if not _is_intact(folder / name))
        else:
            # To fetch them all would take as long as to store them, so here only a wrong size shows damage.
            folder = self._shared_folder
            sizes = folder.sizes()
            missing = {name for name in images if name not in sizes or sizes[name] != len(images[name])}
        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(lambda name: (folder / name).write(images[name]), missing))

    def file(self, name: str) -> Location:
        """Return where an image is, or should be."""
        own, shared = self._folder / name, self._shared_folder / name
        if self._run.is_local:
            # The work dir may have been fetched from object storage.
            return shared if not own.exists() and shared.exists() else own
        return own if name in self._own_objects else shared

    def read(self, name: str) -> bytes:
        """Return an image's content, checked against its name."""
        file = self.file(name)
        try:
            content = file.read()
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"The image {file} is gone. Plan the run again, which stores it anew.") from None
        if not has_content_of_name(name, content):
            raise InputError(f"The image {file} is damaged. Delete it, and plan the run again, which stores it anew.")
        return content

    @cached_property
    def _own_objects(self) -> set[str]:
        """The images of a run that release 0.1.0 planned, or that was copied from a disk."""
        return set(self._folder.names())

    def _link_from_other_runs(self, names: Iterable[str]) -> set[str]:
        """Take the images that other runs have intact, and return the names of the rest."""
        missing = set(names)
        for run in other_runs(self._run):
            if not missing:
                break
            for name in missing.intersection(_names_if_readable(run / "images")):
                source = run / f"images/{name}"
                if _is_intact(source) and link(source, self._folder / name):
                    missing.remove(name)
        return missing


def has_content_of_name(name: str, content: bytes) -> bool:
    """Whether this is the content that gave an image its name."""
    return name.startswith(hashlib.sha256(content).hexdigest())


# Another user's run may be closed to us, which is no fault of the store. So these two do not go through `Location`.


def _is_intact(file: Location) -> bool:
    try:
        return has_content_of_name(file.name, Path(file.path).read_bytes())
    except OSError:
        return False


def _names_if_readable(folder: Location) -> list[str]:
    try:
        return [path.name for path in Path(folder.path).iterdir()]
    except OSError:
        return []
