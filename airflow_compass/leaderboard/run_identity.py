"""How the leaderboard tells runs apart, and notices that one has changed."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from airflow_compass.digest import digest
from airflow_compass.store import Location, RunFolder

_DATE_DIGITS = 8
_TIMESTAMP_DIGITS = 14
_HASH_DIGITS = 10


class Stamps(NamedTuple):
    """Tokens that change whenever a run's files do."""

    scores: str
    """Covers the plan and the summary."""
    gate: str


def run_id(run: RunFolder) -> str:
    """Return the run's id in the database: its start time, followed by a hash of its location."""
    timestamp = run.name.replace("_", "")[:_TIMESTAMP_DIGITS]
    return timestamp + digest(canonical_url(run.location))[:_HASH_DIGITS]


def start_time(run_id: str) -> datetime:
    """Return the time in UTC at which the run with this id started."""
    return datetime.fromisoformat(f"{run_id[:_DATE_DIGITS]}T{run_id[_DATE_DIGITS:_TIMESTAMP_DIGITS]}")


def canonical_url(location: Location) -> str:
    """Return the location's URL, or its path with all links resolved."""
    return str(Path(location.path).resolve()) if location.is_local else location.url


def read_stamps(run: RunFolder) -> Stamps:
    """Return the run's present stamps, from its files' metadata alone."""
    return Stamps(
        scores=_stamp(run.location / "configs/plan.json") + _stamp(run.location / "summary/summary.json"),
        gate=_stamp(run.location / "summary/gate.json"),
    )


def _stamp(file: Location) -> str:
    try:
        return file.version()
    except FileNotFoundError:
        return ""
