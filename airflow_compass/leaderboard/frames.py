"""Results as pandas DataFrames."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_compass.errors import InputError, no_such_file, suggest
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.indexing import sync
from airflow_compass.leaderboard.queries import Queries
from airflow_compass.leaderboard.standings import RECORD_COLUMNS
from airflow_compass.store import Location

if TYPE_CHECKING:
    from pandas import DataFrame

_RUN_COLUMNS = ("board", "name", "started", "complete", "verdict", "location", "dag_id", "dag_run_id")
_SCORE_COLUMNS = (
    *("board", "run", "started", "verdict", "model", "source", "fingerprint", "chat", "dataset", "subset", "is_group"),
    *("protocol", "method", "metric", "is_primary", "higher_is_better", "score", "low", "high", "samples", "repeats"),
    *("unanswered", "cut_off", "failed", "flagged"),
)


class Leaderboard:
    """The results of many runs. Each call first indexes what is new in the work dirs.

    :param work_dirs: Folders or URLs that hold runs.
    :param database: A SQLite or PostgreSQL URL. Default: `leaderboard.db` in the first work dir.
    """

    def __init__(self, *work_dirs: str | os.PathLike[str], database: str | None = None) -> None:
        self._work_dirs = [os.fspath(work_dir) for work_dir in work_dirs]
        self._database = Database(database) if database else default_database(self._work_dirs)

    def table(self, name: str | None = None) -> "DataFrame":
        """Each model's last complete score on each dataset, with its rank among those of the same protocol.

        :param name: A spec's name. Default: that of the newest run.
        """
        with self._reading() as connection:
            queries = Queries(connection)
            records = queries.standings(_known(queries, name) or next(iter(queries.boards()), "")).records()
        return _frame(list(records), RECORD_COLUMNS)

    def scores(self, name: str | None = None) -> "DataFrame":
        """Every row of every run's summary, oldest first."""
        with self._reading() as connection:
            queries = Queries(connection)
            return _picked(queries.scores(_known(queries, name)), _SCORE_COLUMNS)

    def runs(self, name: str | None = None) -> "DataFrame":
        """Every run with its verdict, newest first."""
        with self._reading() as connection:
            queries = Queries(connection)
            return _picked(queries.runs(_known(queries, name)), _RUN_COLUMNS)

    def _reading(self) -> Any:
        sync(self._database, self._work_dirs)
        return self._database.reading()


def default_database(work_dirs: Sequence[str]) -> Database:
    if not work_dirs or not (first := Location.of(work_dirs[0])).is_local:
        raise InputError("Give a work dir on this machine, or a database such as sqlite:///leaderboard.db.")
    if not first.exists():
        raise no_such_file("The work dir", first.path)
    return Database.in_folder(first.path)


def _known(queries: Queries, name: str | None) -> str | None:
    if name and name not in (boards := queries.boards()):
        raise InputError(f"There is no leaderboard {name!r}. {suggest(name, boards)}")
    return name


def _picked(rows: Sequence[Any], columns: Sequence[str]) -> "DataFrame":
    return _frame([[getattr(row, column) for column in columns] for row in rows], columns)


def _frame(rows: Sequence[Sequence[Any]], columns: Sequence[str]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(rows, columns=list(columns))
