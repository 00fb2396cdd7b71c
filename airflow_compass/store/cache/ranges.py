"""Reading parts of an immutable file in few requests."""

from airflow_compass.errors import StoreError
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.location import Location

# On an object store, fetching this much takes about as long as fetching a byte.
_EXTENT_BYTES = 2**20


class RangeReader:
    """Fetches an object in extents, each of them once, and keeps them in the temporary folder.

    The extents are counted from the file's end, since a segment's footer and index lie there.
    """

    def __init__(self, file: Location, size: int) -> None:
        self._file, self._size = file, size
        self._extents: DiskDict[int] = DiskDict()

    def read(self, start: int, stop: int) -> bytes:
        """Return these bytes of the file. Raises `FileNotFoundError` if it has been removed or emptied."""
        if self._file.is_local:
            return self._fetch(start, stop)
        parts = []
        while start < stop:
            extent_stop = self._size - (self._size - 1 - start) // _EXTENT_BYTES * _EXTENT_BYTES
            extent_start = max(extent_stop - _EXTENT_BYTES, 0)
            if extent_start not in self._extents:
                self._extents[extent_start] = self._fetch(extent_start, extent_stop)
            parts.append(self._extents[extent_start][start - extent_start : stop - extent_start])
            start = extent_stop
        return b"".join(parts)

    def _fetch(self, start: int, stop: int) -> bytes:
        content = read_part(self._file, start, stop)
        if len(content) != stop - start:
            raise FileNotFoundError(self._file.url)
        return content


def read_part(file: Location, start: int, stop: int) -> bytes:
    """Read a range of a file that was listed. Raises `FileNotFoundError` if it has been withdrawn since."""
    try:
        return file.read_range(start, stop)
    except StoreError:
        # An object store refuses a range of a file that has been emptied.
        if file.has_content():
            raise
        raise FileNotFoundError(file.url) from None
