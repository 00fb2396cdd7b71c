"""Reads the bytes or the text of a file, on disk or at a URL, gzipped or not."""

import gzip
import zlib

from airflow_compass.datasets.files.limits import MAX_FILE_BYTES, too_large
from airflow_compass.errors import InputError, UnavailableError, no_such_file
from airflow_compass.redaction import redact
from airflow_compass.store import Location
from airflow_compass.text import decode

_PERMANENT_ERRORS = (PermissionError, gzip.BadGzipFile, EOFError, zlib.error)


def read_bytes(url: str) -> bytes:
    """Return a file's content, unpacked if its name ends in .gz."""
    location = Location.of(url)
    try:
        info = location.fs.info(location.path)
        if info["type"] == "directory":
            raise InputError(f"{url} is a folder. Name one file in it.")
        if (info["size"] or 0) > MAX_FILE_BYTES:
            raise too_large(url, MAX_FILE_BYTES)
        return _read_gzip(location, url) if url.lower().endswith(".gz") else location.read()
    except FileNotFoundError:
        raise no_such_file("The dataset's file", url) from None
    except InputError:
        raise
    except Exception as error:
        # Each object store's client has error classes of its own.
        message = redact(f"Cannot read {url}: {error}")
        if location.is_local or isinstance(error, _PERMANENT_ERRORS):
            raise InputError(message) from None
        raise UnavailableError(message) from None


def read_text(url: str) -> str:
    """Return the text of a file that is UTF-8 or has a byte-order mark."""
    return decode(read_bytes(url), url)


def _read_gzip(location: Location, url: str) -> bytes:
    with location.open() as file, gzip.open(file) as unpacked:
        # Seeking measures the content without keeping it, so a small file that unpacks without end takes no memory.
        if unpacked.seek(MAX_FILE_BYTES + 1) > MAX_FILE_BYTES:
            raise too_large(url, MAX_FILE_BYTES)
        unpacked.seek(0)
        return unpacked.read()
