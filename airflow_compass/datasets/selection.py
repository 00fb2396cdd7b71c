"""Selects the subsets and the rows that a dataset's `subsets`, `first` and `limit` leave."""

import heapq
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, suggest
from airflow_compass.spec import DatasetSpec


def select_subsets(spec: DatasetSpec, available: Sequence[str]) -> list[str | None]:
    """Return the subsets to evaluate, or [None] for a dataset that has none.

    They come in the source's order, so that their order in a spec changes no protocol.
    """
    for name in spec.subsets or ():
        if name not in available:
            raise InputError(f"Dataset {spec.name!r} has no subset {name!r}. {suggest(name, available)}")
    if not available:
        return [None]
    return [name for name in available if not spec.subsets or name in spec.subsets]


def select_rows(spec: DatasetSpec, contents: Iterable[object], *, row_count: int, seed: int) -> Collection[int]:
    """Return the indexes of one subset's rows to evaluate. `contents` yields a JSON value for each row.

    `limit` takes the rows whose seeded hash is lowest. So a larger draw contains a smaller one, and neither the
    order of the rows nor their answers decide which are drawn.
    """
    candidates = range(min(spec.first or row_count, row_count))
    if not spec.limit or spec.limit >= len(candidates):
        return candidates
    occurrences: Counter[str] = Counter()
    hashes = []
    for content in itertools.islice(contents, len(candidates)):
        key = digest(content)
        # Without the count, equal rows would be drawn all together or not at all.
        hashes.append(digest("limit", seed, key, occurrences[key]))
        occurrences[key] += 1
    return set(heapq.nsmallest(spec.limit, candidates, key=hashes.__getitem__))
