"""Choosing the rows that a dataset's `first` and `limit` leave."""

import heapq
import itertools
from collections import Counter
from collections.abc import Collection, Iterable

from airflow_compass.digest import digest
from airflow_compass.spec import DatasetSpec


def chosen_indexes(spec: DatasetSpec, contents: Iterable[object], rows: int, seed: int) -> Collection[int]:
    """The indexes of one subset's rows to evaluate. `contents` yields a JSON value for each row.

    `limit` takes the rows whose seeded hash is lowest. So a larger draw contains a smaller one, and neither the
    order of the rows nor their answers decide which are drawn.
    """
    head = range(min(spec.first or rows, rows))
    if not spec.limit or spec.limit >= len(head):
        return head
    seen: Counter[str] = Counter()
    lots = []
    for content in itertools.islice(contents, len(head)):
        key = digest(content)
        # Equal rows would otherwise be drawn all together or not at all.
        lots.append(digest("limit", seed, key, seen[key]))
        seen[key] += 1
    return set(heapq.nsmallest(spec.limit, head, key=lots.__getitem__))
