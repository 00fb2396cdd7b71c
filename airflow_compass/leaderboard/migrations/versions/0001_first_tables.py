"""Runs, their models and scores, and the latest score of each model on each dataset."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _primary_key(*names: str) -> list[Any]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in names]


def _required(column_type: Any, *names: str) -> list[Any]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def _optional(column_type: Any, *names: str) -> list[Any]:
    return [sa.Column(name, column_type) for name in names]


def _score_columns() -> list[Any]:
    return [
        *_required(sa.Text, "metric", "fingerprint", "protocol", "method"),
        *_required(sa.Boolean, "is_group", "higher_is_better", "flagged"),
        *_required(sa.Integer, "samples"),
        *_optional(sa.Boolean, "chat"),
        *_optional(sa.Float(53), "score", "low", "high"),
    ]


def upgrade() -> None:
    op.create_table(
        "compass_runs",
        *_primary_key("id"),
        *_required(sa.Text, "board", "name", "location", "work_dir", "dag_id", "dag_run_id", "task_id"),
        *_required(sa.DateTime, "started"),
        *_optional(sa.Boolean, "complete"),
        *_optional(sa.Text, "verdict"),
        *_required(sa.Text, "scores_stamp", "gate_stamp"),
    )
    op.create_index("compass_runs_by_board", "compass_runs", ["board", "id"])
    op.create_index("compass_runs_by_dag_run", "compass_runs", ["dag_id", "dag_run_id"])
    op.create_table("compass_models", *_primary_key("run_id", "model"), *_required(sa.Text, "source"))
    op.create_table(
        "compass_scores",
        *_primary_key("run_id"),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        *_required(sa.Text, "board", "model", "dataset"),
        *_optional(sa.Text, "subset"),
        *_required(sa.Boolean, "is_primary"),
        *_score_columns(),
        *_required(sa.Integer, "repeats", "unanswered", "cut_off", "failed"),
    )
    op.create_index("compass_scores_history", "compass_scores", ["board", "dataset", "model", "subset", "run_id"])
    op.create_table(
        "compass_latest",
        *_primary_key("board", "dag_id", "model", "dataset"),
        sa.Column("complete", sa.Boolean, primary_key=True),
        *_required(sa.Text, "run_id"),
        *_score_columns(),
    )
