"""What the reply cache holds, file by file."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime

from airflow_compass.errors import InputError
from airflow_compass.store import packs
from airflow_compass.store.journal import LOG_SUFFIX
from airflow_compass.store.location import Location

DAMAGED = "(damaged)"
_READERS = 16
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Segment:
    """One file of the cache. A damaged one has the default labels."""

    file: Location
    size: int
    model: str = DAMAGED
    dataset: str = DAMAGED
    replies: int = 0
    created: datetime = _LONG_AGO

    @property
    def fingerprint(self) -> str:
        return self.file.parent.name


def find_cache(url: str) -> Location:
    """Return the folder of cached replies in a work dir or a `cache_dir`."""
    root = Location.of(url)
    for folder in (root / ".cache/replies", root / "replies"):
        if folder.names():
            return folder
    if not root.names():
        raise InputError(f"There is no cache at {url}. Give a work dir, or a spec's cache_dir.")
    return root / ".cache/replies"


def segments(cache: Location) -> Iterator[Segment]:
    """Describe each file in the folder of cached replies."""
    files = [cache / model / name for model in cache.names() for name in (cache / model).names()]
    with ThreadPoolExecutor(_READERS) as pool:
        yield from filter(None, pool.map(_describe, files))


def _describe(file: Location) -> Segment | None:
    if not file.name.endswith((packs.SUFFIX, LOG_SUFFIX)):
        return None
    try:
        size = file.fs.size(file.path)
        if file.name.endswith(LOG_SUFFIX):
            header_line, _, body = file.read().partition(b"\n")
            header = json.loads(header_line)
            replies = body.count(b"\n")
        else:
            header = packs.read_header(file)
            replies = len(header["keys"])
        return Segment(
            file, size, header["model"], header["dataset"], replies, datetime.fromisoformat(header["created"])
        )
    except FileNotFoundError:
        return None
    except (packs.DamagedError, ValueError, KeyError):
        return Segment(file, size)
