"""Showing a long list a page at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class ListPage(Generic[Item]):
    """One page of a list. Pages are numbered from 1."""

    rows: Sequence[Item]
    number: int
    has_next: bool


def paginate(rows: Iterable[Item], number: int, size: int) -> ListPage[Item]:
    """Return one page of the rows. It iterates no further than it must."""
    return fetch_page(lambda offset, limit: list(islice(rows, offset, offset + limit)), number, size)


def fetch_page(fetch: Callable[[int, int], Sequence[Item]], number: int, size: int) -> ListPage[Item]:
    """Return one page of the rows that `fetch(offset, limit)` gives."""
    # One row more than is shown tells whether there is a next page.
    rows = fetch((number - 1) * size, size + 1)
    return ListPage(rows[:size], number, has_next=len(rows) > size)
