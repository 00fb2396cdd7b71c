"""Keeping the table of latest scores right while runs are added, changed and removed.

A cell is one primary key of that table: a board, a DAG, a model, a dataset, and whether the score is complete.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import Connection

from airflow_compass.leaderboard.tables import latest, runs, scores

_COLUMN_NAMES = latest.columns.keys()


class _Cell(NamedTuple):
    board: str
    dag_id: str
    model: str
    dataset: str
    complete: bool


def update_latest(connection: Connection, run_id: str, totals: Iterable[Mapping[str, Any]]) -> None:
    """Replace one run's part in the table. Call it once the other tables are up to date.

    Args:
        connection: A connection that holds the write lock.
        run_id: The run that was indexed or deleted.
        totals: Its primary totals, as rows of the scores table with their `dag_id`.
    """
    query = sa.select(*(latest.c[name] for name in _Cell._fields)).where(latest.c.run_id == run_id)
    vacated_cells = set(map(_Cell._make, connection.execute(query)))
    connection.execute(latest.delete().where(latest.c.run_id == run_id))

    rows = [_latest_values(total) for total in totals]
    vacated_cells -= {_Cell._make(row[name] for name in _Cell._fields) for row in rows}
    for cell in vacated_cells:
        if total := _newest_total(connection, cell):
            rows.append(_latest_values(total))
    if rows:
        _insert_unless_older(connection, rows)


def _latest_values(total: Mapping[str, Any]) -> dict[str, Any]:
    values = {**total, "complete": total["score"] is not None}
    return {name: values[name] for name in _COLUMN_NAMES}


def _newest_total(connection: Connection, cell: _Cell) -> dict[str, Any] | None:
    """Find the score that takes over a vacated cell."""
    query = (
        sa.select(scores, runs.c.dag_id)
        .select_from(scores.join(runs, runs.c.id == scores.c.run_id))
        .where(scores.c.board == cell.board, scores.c.dataset == cell.dataset, scores.c.model == cell.model)
        .where(runs.c.dag_id == cell.dag_id, scores.c.subset.is_(None), scores.c.is_primary)
        .where(scores.c.score.is_not(None) if cell.complete else scores.c.score.is_(None))
        .order_by(scores.c.run_id.desc())
        .limit(1)
    )
    row = connection.execute(query).mappings().first()
    return dict(row) if row else None


def _insert_unless_older(connection: Connection, rows: list[dict[str, Any]]) -> None:
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert = dialect.insert(latest)
    upsert = insert.on_conflict_do_update(
        index_elements=list(latest.primary_key.columns),
        set_={column.name: insert.excluded[column.name] for column in latest.columns if not column.primary_key},
        where=latest.c.run_id < insert.excluded.run_id,
    )
    connection.execute(upsert, rows)
