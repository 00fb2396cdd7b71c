"""Caching the results of quality checks, so that a repeated run need not make them again."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from airflow_compass.errors import InputError, StoreError
from airflow_compass.records import FORMAT, Record
from airflow_compass.store import Location, packs
from airflow_compass.store.outages import impatient


class CachedResult(Record):
    """The base of what a check leaves in the cache."""

    format: int = FORMAT


Result = TypeVar("Result", bound=CachedResult)


def load_or_compute(cache_root: Location, key: str, result_type: type[Result], compute: Callable[[], Result]) -> Result:
    """Return the result that is cached under `key`. One that is missing or unreadable is computed and stored."""
    file = cache_root / f"quality/{key}.json"
    with impatient(), contextlib.suppress(OSError, StoreError, InputError, ValueError):
        cached = result_type.model_validate(packs.parse_document(file, file.read()))
        if cached.format == FORMAT:
            return cached
    result = compute()
    with impatient(), contextlib.suppress(StoreError):
        file.write(packs.document_of(result))
    return result
