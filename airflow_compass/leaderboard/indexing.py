"""Copying runs from the store into the database. Doing so twice, or twice at once, changes nothing."""

import contextlib
import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import Connection

from airflow_compass.digest import digest
from airflow_compass.errors import CompassError, UnavailableError
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.tables import latest, metadata, models, runs, scores
from airflow_compass.records import FORMAT, ScoreRow
from airflow_compass.store import Location, RunFolder, WorkDir
from airflow_compass.store.run_metadata import RunMetadata

log = logging.getLogger(__name__)

_OTHER_WORK_DIRS = ".work_dirs"
_TIME_DIGITS = 14
_HASH_DIGITS = 10
_SCORE_COLUMNS, _LATEST_COLUMNS = scores.c.keys(), latest.c.keys()


def run_id(run: RunFolder) -> str:
    return run.name.replace("_", "")[:_TIME_DIGITS] + digest(_canonical(run.location))[:_HASH_DIGITS]


def started(run: str) -> datetime:
    """A run's start in UTC, from its id."""
    return datetime.fromisoformat(f"{run[:8]}T{run[8:_TIME_DIGITS]}")


def index_run(database: Database, run: RunFolder) -> None:
    # The store is read under the lock, so the last to write has also seen the newest files.
    with database.writing() as connection:
        _index(connection, run)


def sync(database: Database, work_dirs: Iterable[str]) -> int:
    """Index the runs that are new or changed, and forget those that are gone. Returns how many there are."""
    count = 0
    for work_dir in _with_others(work_dirs):
        with database.reading() as connection:
            query = sa.select(runs.c.id, runs.c.scores_stamp, runs.c.gate_stamp).where(runs.c.work_dir == work_dir)
            known = {row.id: (row.scores_stamp, row.gate_stamp) for row in connection.execute(query)}
        try:
            present = WorkDir(work_dir).runs()
        except (OSError, CompassError) as error:
            log.warning("The work dir %s cannot be listed, so its runs are not brought up to date: %s", work_dir, error)
            continue
        for run in present:
            if known.get(run_id(run)) != stamps(run) and not _index_if_sound(database, run):
                continue
            count += 1
        # A work dir that seems empty may only be unmounted.
        for gone in known.keys() - set(map(run_id, present)) if present else ():
            with database.writing() as connection:
                _replace_scores(connection, gone, None, [])
                connection.execute(runs.delete().where(runs.c.id == gone))
    return count


def rebuild(database: Database, work_dirs: Iterable[str]) -> int:
    with database.writing() as connection:
        for table in metadata.sorted_tables:
            connection.execute(table.delete())
    return sync(database, work_dirs)


def remember_work_dir(main: str, run: RunFolder) -> None:
    """Note in the main work dir where else runs go, so that it alone is enough for a rebuild."""
    other, home = _canonical(run.location.parent), Location.of(main)
    note = home / f"{_OTHER_WORK_DIRS}/{digest(other)}.json"
    if other != _canonical(home) and not note.exists():
        note.write(json.dumps({"format": FORMAT, "work_dir": other}).encode())


def _with_others(work_dirs: Iterable[str]) -> list[str]:
    found = []
    for location in map(Location.of, work_dirs):
        found.append(_canonical(location))
        for name in (location / _OTHER_WORK_DIRS).names():
            with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
                found.append(json.loads((location / f"{_OTHER_WORK_DIRS}/{name}").read())["work_dir"])
    return list(dict.fromkeys(found))


def _canonical(location: Location) -> str:
    return str(Path(location.path).resolve()) if location.is_local else location.url


def stamps(run: RunFolder) -> tuple[str, str]:
    """Changes whenever the scores do, and whenever the decision does."""

    def stamp(name: str) -> str:
        file = run.location / name
        try:
            return str(file.fs.ukey(file.path))
        except FileNotFoundError:
            return ""

    return stamp("configs/plan.json") + stamp("summary/summary.json"), stamp("summary/gate.json")


def _index_if_sound(database: Database, run: RunFolder) -> bool:
    if not run.has_plan():
        return False
    try:
        index_run(database, run)
    except UnavailableError:
        raise
    except (CompassError, ValueError) as error:
        log.warning("Run %s is left out of the leaderboard. %s", run.name, error)
        return False
    return True


def _index(connection: Connection, run: RunFolder) -> None:
    key, (scores_stamp, gate_stamp) = run_id(run), stamps(run)
    decision = run.gate()
    decided = decision and (decision.gated or decision.held)
    gate = {"verdict": decision.verdict if decision and decided else None, "gate_stamp": gate_stamp}
    if connection.execute(sa.select(runs.c.scores_stamp).where(runs.c.id == key)).scalar() == scores_stamp:
        connection.execute(runs.update().where(runs.c.id == key).values(**gate))
        return
    plan, origin = run.plan(), RunMetadata(run).origin()
    summary = run.summary() if run.has_summary() else None
    record = {
        "id": key,
        "board": plan.name,
        "name": run.name,
        "location": _canonical(run.location),
        "work_dir": _canonical(run.location.parent),
        "dag_id": origin.dag_id if origin else "",
        "dag_run_id": origin.run_id if origin else "",
        "task_id": origin.task_id if origin else "",
        "started": started(key),
        "complete": summary.complete if summary else None,
        "scores_stamp": scores_stamp,
    }
    connection.execute(runs.delete().where(runs.c.id == key))
    connection.execute(runs.insert(), record | gate)
    _replace_scores(connection, key, record, summary.rows if summary else [])
    sources = [{"run_id": key, "model": name, "source": _text(own.source)} for name, own in plan.models.items()]
    connection.execute(models.insert(), sources)


def _replace_scores(connection: Connection, key: str, run: Mapping[str, Any] | None, rows: Sequence[ScoreRow]) -> None:
    place = tuple(latest.primary_key.columns)
    vacated = set(map(tuple, connection.execute(sa.select(*place).where(latest.c.run_id == key))))
    for table in (latest, scores, models):
        connection.execute(table.delete().where(table.c.run_id == key))
    totals = []
    if run and rows:
        records = [_record(row) | {"run_id": key, "position": at, "board": run["board"]} for at, row in enumerate(rows)]
        connection.execute(scores.insert(), records)
        totals = [_latest(own, run["dag_id"]) for own in records if own["is_primary"] and own["subset"] is None]
    vacated -= {tuple(total[column.name] for column in place) for total in totals}
    totals += filter(None, (_runner_up(connection, *cell) for cell in vacated))
    if totals:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(latest)
        changes = {column.name: insert.excluded[column.name] for column in latest.c if not column.primary_key}
        newer = latest.c.run_id < insert.excluded.run_id
        connection.execute(insert.on_conflict_do_update(index_elements=place, set_=changes, where=newer), totals)


def _runner_up(
    connection: Connection, board: str, dag_id: str, model: str, dataset: str, complete: bool
) -> dict[str, Any] | None:
    query = (
        sa.select(scores)
        .join(runs, runs.c.id == scores.c.run_id)
        .where(scores.c.board == board, scores.c.dataset == dataset, scores.c.model == model, runs.c.dag_id == dag_id)
        .where(scores.c.subset.is_(None), scores.c.is_primary)
        .where(scores.c.score.is_not(None) if complete else scores.c.score.is_(None))
        .order_by(scores.c.run_id.desc())
        .limit(1)
    )
    found = connection.execute(query).mappings().first()
    return _latest(dict(found), dag_id) if found else None


def _latest(record: Mapping[str, Any], dag_id: str) -> dict[str, Any]:
    whole = {**record, "dag_id": dag_id, "complete": record["score"] is not None}
    return {name: whole[name] for name in _LATEST_COLUMNS}


def _record(row: ScoreRow) -> dict[str, Any]:
    given = vars(row)
    return {
        **{name: given[name] for name in _SCORE_COLUMNS if name in given},
        # SQLite holds no NaN, and both databases must show the same.
        **{name: None for name in ("score", "low", "high") if not math.isfinite(given[name] or 0)},
        "metric": _text(row.metric),
        "subset": row.subset and _text(row.subset),
        "is_primary": row.primary,
        "is_group": row.group,
    }


def _text(text: str) -> str:
    """PostgreSQL holds no NUL."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")
