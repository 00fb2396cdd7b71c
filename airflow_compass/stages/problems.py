"""Leaving the cause of a shard's failure in the store, for the summary to name."""

import contextlib
from collections.abc import Iterator

from airflow_compass.records import Shard
from airflow_compass.redaction import describe_error
from airflow_compass.store import RunFolder


@contextlib.contextmanager
def noting_problems(run: RunFolder, shard: Shard) -> Iterator[None]:
    """Record whatever the block raises as the shard's problem, and raise it again."""
    try:
        yield
    except BaseException as error:
        # The store may be the problem, and must not hide the first error behind a second.
        with contextlib.suppress(Exception):
            run.write_problem(shard, describe_error(error).removeprefix(f"{shard.label}: "))
        raise
