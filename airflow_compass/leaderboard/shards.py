"""What has become of each of a run's shards."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from airflow_compass.records import PlanHeader, Shard, ShardProblem
from airflow_compass.records.decisions import Origin
from airflow_compass.results.reader import RunReader
from airflow_compass.store import RunFolder
from airflow_compass.store.heartbeat import read_heartbeat
from airflow_compass.store.run_metadata import RunMetadata

State = Literal["waiting", "loading", "running", "silent", "inferred", "done", "failed"]

_SILENT_AFTER = timedelta(minutes=5)


@dataclass(frozen=True)
class ShardStatus:
    label: str
    optional: bool
    state: State
    done: int
    total: int
    updated: datetime | None
    problem: str | None
    host: dict[str, str]
    tasks: dict[str, Origin]


def shard_status(
    run: RunFolder, plan: PlanHeader, shard: Shard, summarized: Mapping[str, ShardProblem] | None
) -> ShardStatus:
    """`summarized` holds the summary's incomplete shards, and is None while there is no summary."""
    notes, heartbeat, problem = RunMetadata(run), read_heartbeat(run, shard), run.problem(shard)
    total = sum((piece.stop - piece.start) * plan.datasets[piece.dataset].repeats for piece in shard.pieces)
    done = heartbeat.done if heartbeat else 0
    working = heartbeat is not None and heartbeat.state in ("loading", "running")
    state: State
    reader = RunReader(run)
    if summarized is not None and shard.id not in summarized:
        state, done, problem = "done", total, None
    elif heartbeat and working and not problem and datetime.now(UTC) - heartbeat.updated < _SILENT_AFTER:
        state = heartbeat.state
    elif problem or summarized is not None:
        state, problem = "failed", problem or (summarized or {})[shard.id].problem
        if inference := reader.inference(shard):
            done = total - inference.failed
    elif working:
        state, problem = "silent", "Its heartbeat has stopped. The process may have been killed."
    elif inference := reader.inference(shard):
        state, done = "done" if reader.is_scored(shard) else "inferred", total
    else:
        state = "waiting"
    tasks = {"infer": notes.task(shard.id, "infer"), "eval": notes.task(shard.id, "eval")}
    return ShardStatus(
        label=shard.label,
        optional=plan.models[shard.model].spec.optional,
        state=state,
        done=done,
        total=total,
        updated=heartbeat.updated if heartbeat else None,
        problem=problem,
        host=heartbeat.host if heartbeat else {},
        tasks={stage: task for stage, task in tasks.items() if task},
    )
