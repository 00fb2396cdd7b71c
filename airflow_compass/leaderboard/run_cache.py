"""Opening runs in a server that lives long.

A reader is a snapshot, and keeps temporary copies of the files that it has read. So it must not outlive its request.
But a large run's plan and summary take long to parse, and a viewer stays with a run for many pages. So those two
alone are shared between requests, until either file changes.
"""

from functools import cached_property, lru_cache

from airflow_compass.leaderboard.run_identity import read_stamps
from airflow_compass.records import PlanHeader, ScoreRow, Shard, ShardProblem
from airflow_compass.results.reader import RunReader
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.lazy_records import LazyRecords

_MAX_CACHED_RUNS = 4


def open_reader(location: str) -> RunReader:
    """Return a new reader of the run as it is stored now."""
    stamps = read_stamps(RunFolder(Location.of(location)))
    return RunReader(_cached_folder(location, stamps.scores))


class _CachingFolder(RunFolder):
    """A run's folder that parses its plan and its summary only once."""

    def plan_header(self) -> tuple[PlanHeader, LazyRecords[Shard]]:
        return self._parsed_plan

    def outcome(self) -> tuple[LazyRecords[ScoreRow], LazyRecords[ShardProblem]]:
        return self._parsed_summary

    @cached_property
    def _parsed_plan(self) -> tuple[PlanHeader, LazyRecords[Shard]]:
        return super().plan_header()

    @cached_property
    def _parsed_summary(self) -> tuple[LazyRecords[ScoreRow], LazyRecords[ShardProblem]]:
        return super().outcome()


@lru_cache(maxsize=_MAX_CACHED_RUNS)
def _cached_folder(location: str, stamp: str) -> RunFolder:
    """`stamp` is only part of the cache's key."""
    return _CachingFolder(Location.of(location))
