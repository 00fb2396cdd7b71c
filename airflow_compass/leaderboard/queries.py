"""Reading the database, as someone who may see only some DAGs' runs."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from airflow_compass.leaderboard.chart import Point
from airflow_compass.leaderboard.standings import Score, Standings
from airflow_compass.leaderboard.tables import latest, models, runs, scores

Rows = Sequence[Any]

_SCORES_IN_RUNS = scores.join(runs, runs.c.id == scores.c.run_id)
_SAME_MODEL = sa.and_(models.c.run_id == scores.c.run_id, models.c.model == scores.c.model)


class Queries:
    def __init__(self, connection: Connection, dag_ids: Collection[str] | None = None) -> None:
        """`dag_ids` of None allows all. The empty id stands for runs that were made outside Airflow."""
        self._connection, self._dag_ids = connection, dag_ids

    def boards(self) -> list[str]:
        """The one with the newest run first."""
        query = sa.select(runs.c.board).group_by(runs.c.board).order_by(sa.func.max(runs.c.id).desc())
        return [row.board for row in self._all(query)]

    def standings(self, board: str, dataset: str | None = None) -> Standings:
        query = sa.select(*(latest.c[name] for name in Score._fields)).where(latest.c.board == board)
        return Standings(self._all(query.where(latest.c.dataset == dataset) if dataset else query, latest))

    def state(self, board: str) -> Hashable:
        """Changes whenever one of the board's scores does."""
        query = sa.select(runs.c.id, runs.c.scores_stamp).where(runs.c.board == board)
        return frozenset(map(tuple, self._all(query)))

    def names(self, board: str, column: str) -> list[str]:
        """The board's models or datasets."""
        query = sa.select(latest.c[column]).where(latest.c.board == board).distinct()
        return sorted(row[0] for row in self._all(query, latest))

    def newest_run_of(self, board: str, model: str) -> str | None:
        query = sa.select(sa.func.max(latest.c.run_id))
        [[run]] = self._all(query.where(latest.c.board == board, latest.c.model == model, latest.c.complete), latest)
        return str(run) if run else None

    def runs(self, board: str | None, start: int = 0, most: int | None = None) -> Rows:
        query = sa.select(runs).order_by(runs.c.id.desc()).offset(start).limit(most)
        return self._all(query.where(runs.c.board == board) if board else query)

    def run(self, **columns: str) -> Any:
        return next(iter(self.matching_runs(**columns)), None)

    def matching_runs(self, **columns: str) -> Rows:
        return self._all(sa.select(runs).filter_by(**columns).order_by(runs.c.id.desc()))

    def totals(self, run: str, start: int, most: int) -> Rows:
        query = sa.select(scores).select_from(_SCORES_IN_RUNS).where(scores.c.run_id == run, scores.c.subset.is_(None))
        return self._all(query.order_by(scores.c.position).offset(start).limit(most))

    def history(self, board: str, dataset: str, model: str, most: int) -> list[Point]:
        """The newest complete totals, oldest first."""
        # Not a join, which PostgreSQL does very slowly until it has gathered statistics on a new run.
        source = sa.select(models.c.source).where(_SAME_MODEL).scalar_subquery()
        columns = {**dict(scores.c.items()), "source": source, "verdict": runs.c.verdict}
        query = (
            sa.select(*(columns[name] for name in Point._fields))
            .select_from(_SCORES_IN_RUNS)
            .where(scores.c.board == board, scores.c.dataset == dataset, scores.c.model == model)
            .where(scores.c.subset.is_(None), scores.c.is_primary, scores.c.score.is_not(None))
        )
        return [Point._make(row) for row in reversed(self._all(query.order_by(scores.c.run_id.desc()).limit(most)))]

    def scores(self, board: str | None) -> Rows:
        query = (
            sa.select(runs.c.name.label("run"), runs.c.started, runs.c.verdict, models.c.source, scores)
            .select_from(_SCORES_IN_RUNS.join(models, _SAME_MODEL))
            .order_by(scores.c.run_id, scores.c.position)
        )
        return self._all(query.where(scores.c.board == board) if board else query)

    def _all(self, query: Any, owner: sa.Table | None = None) -> Rows:
        """Every query ends here, so none can forget the viewer's permissions."""
        if self._dag_ids is not None:
            query = query.where((runs if owner is None else owner).c.dag_id.in_(list(self._dag_ids)))
        return self._connection.execute(query).all()


def dag_ids_in(connection: Connection) -> set[str]:
    return set(connection.execute(sa.select(runs.c.dag_id).distinct()).scalars())
