"""Merging a folder's files into a few segments, so that a lookup has few to open.

The merged segment is written before its sources are removed, so each entry is in some file at all times. Two merges at
once only leave duplicates, which the next one drops.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from airflow_compass.store.cache.claims import Claims
from airflow_compass.store.cache.entries import Entry
from airflow_compass.store.cache.format1 import Format1File
from airflow_compass.store.cache.journals import read_journal, writer_of
from airflow_compass.store.cache.listing import Listing
from airflow_compass.store.cache.segments import Segment, covered_by, write_segment
from airflow_compass.store.location import Location

_SMALL_BYTES = 2**18
"""Segments up to this size are always merged."""
_GROWTH = 3
"""A larger one is merged once it is no more than this many times the size of all smaller ones."""
_CLAIMED_FROM_BYTES = 2**22
"""A merge of this size is not worth doing twice."""
# These bound the time and the memory of one merge.
_MOST_BYTES = 2**27
_MOST_ENTRIES = 500_000
_MOST_FORMAT1_FILES = 2000
_MERGE_KEY = "merge"
_WORKERS = 16


def compact(folder: Location, claims: Claims) -> None:
    """Merge the smaller segments, the journals of dead writers, and a copy of the files of format 1.

    The files of format 1 stay, since an earlier release may share the cache.

    Raises:
        FileNotFoundError: If another merge has taken one of the files. Nothing is changed then.
    """
    listing = Listing.of(folder)
    journals = _dead_journals(listing, claims)
    names = _names_to_merge(listing.segments)
    if len(names) < 2 and not journals and not listing.format1:
        return
    # Only its footer says which files of format 1 a segment covers.
    to_open = list(listing.segments) if listing.format1 else names
    with ThreadPoolExecutor(_WORKERS) as pool:
        opened = list(pool.map(lambda name: Segment(folder / name, listing.segments[name]), to_open))
    segments = _within_limits([segment for segment in opened if segment.file.name in names])
    format1_files = _uncovered_files(listing, opened)
    if len(segments) < 2 and not journals and not format1_files:
        return
    sources: list[Format1File | Segment] = [*format1_files, *segments]

    def entries() -> Iterator[Entry]:
        for source in sources:
            yield from source.entries()
        for name in journals:
            yield from read_journal(folder / name, listing.journals[name]).entries()

    is_large = sum(source.size for source in sources) >= _CLAIMED_FROM_BYTES
    if is_large and claims.take([_MERGE_KEY]):
        return
    try:
        covers = covered_by(segments) & {file.version for file in listing.format1}
        write_segment(folder, entries(), covers | {file.version for file in format1_files})
        dead_writers = set(map(writer_of, journals))
        journals += [name for name in listing.earlier_uploads if writer_of(name) in dead_writers]
        merged = [*(segment.file for segment in segments), *(folder / name for name in journals)]
        with ThreadPoolExecutor(_WORKERS) as pool:
            list(pool.map(Location.withdraw_file, merged))
    finally:
        if is_large:
            claims.release(_MERGE_KEY)


def _dead_journals(listing: Listing, claims: Claims) -> list[str]:
    journals = [name for name in listing.journals if writer_of(name) != claims.writer]
    if journals:
        claims.look()
    return [name for name in journals if writer_of(name) not in claims.other_writers]


def _names_to_merge(sizes: dict[str, int]) -> list[str]:
    """Choose the smallest segments. Those that stay then grow in size by a factor, so there are few of them."""
    names = sorted(sizes, key=sizes.__getitem__)
    count = smaller_bytes = 0
    for position, name in enumerate(names):
        if smaller_bytes + sizes[name] > _MOST_BYTES:
            break
        if sizes[name] <= max(_SMALL_BYTES, _GROWTH * smaller_bytes):
            count = position + 1
        smaller_bytes += sizes[name]
    return names[:count]


def _within_limits(segments: list[Segment]) -> list[Segment]:
    segments = sorted(segments, key=_entry_count)
    running_counts = itertools.accumulate(map(_entry_count, segments))
    return [segment for segment, count in zip(segments, running_counts, strict=True) if count <= _MOST_ENTRIES]


def _entry_count(segment: Segment) -> int:
    return sum(totals.replies + totals.uses for totals in segment.totals.values())


def _uncovered_files(listing: Listing, segments: list[Segment]) -> list[Format1File]:
    covered = covered_by(segments)
    files: list[Format1File] = []
    total_bytes = 0
    for file in listing.format1:
        if total_bytes > _MOST_BYTES or len(files) == _MOST_FORMAT1_FILES:
            break
        if file.version not in covered:
            files.append(file)
            total_bytes += file.size
    return files
