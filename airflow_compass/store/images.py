"""A run's images, each stored once under the name that its content gives it."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from airflow_compass.errors import InputError
from airflow_compass.store.location import Location

_WRITERS = 16


class Images:
    """The folder of a run's images."""

    def __init__(self, run: Location) -> None:
        self._folder = run / "images"

    def write(self, images: Mapping[str, bytes]) -> None:
        """Store the images, given by name, that are not there yet."""
        if not images:
            return
        missing = images.keys() - self._folder.names()
        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(lambda name: self.file(name).write(images[name]), missing))

    def file(self, name: str) -> Location:
        return self._folder / name

    def read(self, name: str) -> bytes:
        """Return an image's content, checked against its name."""
        file = self.file(name)
        try:
            content = file.read()
        except FileNotFoundError:
            raise InputError(f"The image {file} is gone. Plan the run again.") from None
        if not name.startswith(hashlib.sha256(content).hexdigest()):
            raise InputError(f"The image {file} is damaged. Delete it, and plan the run again.")
        return content
