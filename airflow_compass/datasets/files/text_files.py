"""A file's bytes and text."""

import gzip
import zlib

from airflow_compass.errors import InputError, UnavailableError, no_such_file
from airflow_compass.redaction import redact
from airflow_compass.store import Location
from airflow_compass.text import decode

LARGEST_FILE = 2**32

ENCODING_FIX = (
    "Save the file as UTF-8, or name its encoding in the spec, such as encoding: cp1252 (Western Windows), "
    "cp1250 (Central European), gb18030 or big5 (Chinese), cp932 (Japanese) or mac_roman."
)


def read_bytes(url: str) -> bytes:
    location = Location.of(url)
    try:
        info = location.fs.info(location.path)
        if info["type"] == "directory":
            raise InputError(f"{url} is a folder. Name one file in it.")
        if (info["size"] or 0) > LARGEST_FILE:
            raise too_large(url)
        if not url.lower().endswith(".gz"):
            return location.read()
        with location.open() as file, gzip.open(file) as unpacked:
            # Measured first, so that a small file that unpacks without end takes no memory.
            if unpacked.seek(LARGEST_FILE + 1) > LARGEST_FILE:
                raise too_large(url)
            unpacked.seek(0)
            return unpacked.read()
    except FileNotFoundError:
        raise no_such_file("The dataset's file", url) from None
    except InputError:
        raise
    except Exception as error:
        # Each object store's client has errors of its own.
        lasting = location.is_local or isinstance(error, PermissionError | gzip.BadGzipFile | EOFError | zlib.error)
        raise (InputError if lasting else UnavailableError)(redact(f"Cannot read {url}: {error}")) from None


def read_text(url: str, encoding: str | None = None) -> str:
    return decode(read_bytes(url), url, encoding, fix=ENCODING_FIX)


def too_large(url: str, limit: int | None = None) -> InputError:
    return InputError(f"{url} holds more than {(limit or LARGEST_FILE) / 2**30:g} GiB. Split it into several datasets.")
