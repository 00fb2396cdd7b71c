"""How far a shard's inference has come, and where it ran."""

from datetime import datetime
from typing import Literal

from airflow_compass.records import FORMAT, Record, Shard
from airflow_compass.store.location import Location
from airflow_compass.store.run_folder import RunFolder

BEAT_SECONDS = 5.0

State = Literal["loading", "running", "done", "failed"]


class Heartbeat(Record):
    """A shard's progress at one moment."""

    format: int = FORMAT
    state: State
    done: int
    total: int
    updated: datetime
    host: dict[str, str]
    """Hardware, image and versions."""


def write_heartbeat(run: RunFolder, shard: Shard, heartbeat: Heartbeat) -> None:
    """Replace the shard's heartbeat."""
    _file(run, shard).write(heartbeat.model_dump_json().encode())


def read_heartbeat(run: RunFolder, shard: Shard) -> Heartbeat | None:
    """Return the shard's last heartbeat, or None if it has no readable one."""
    try:
        return Heartbeat.model_validate_json(_file(run, shard).read())
    except (FileNotFoundError, ValueError):
        return None


def _file(run: RunFolder, shard: Shard) -> Location:
    return run.location / f"shards/{shard.id}/heartbeat.json"
