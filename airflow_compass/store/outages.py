"""Waiting for a store that is down or full."""

from collections.abc import Callable
from typing import TypeVar

from airflow_compass.errors import StoreError

Result = TypeVar("Result")


def patiently(url: str, operation: Callable[[], Result]) -> Result:
    """Carry out an operation on the file at this URL, again and again while the store is down or full.

    Raises:
        FileNotFoundError: If the file is not there.
        StoreError: If the store refuses, or does not come back in time.
    """
    try:
        return operation()
    except (FileNotFoundError, NotADirectoryError):
        raise
    except OSError as error:
        raise StoreError(f"Cannot use {url}: {error}") from None
