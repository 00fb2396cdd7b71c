"""Results as pandas DataFrames."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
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
    "board",
    "run",
    "started",
    "verdict",
    "model",
    "source",
    "fingerprint",
    "chat",
    "dataset",
    "subset",
    "is_group",
    "protocol",
    "method",
    "metric",
    "is_primary",
    "higher_is_better",
    "score",
    "low",
    "high",
    "samples",
    "repeats",
    "unanswered",
    "unclear",
    "cut_off",
    "failed",
    "flagged",
    "caveats",
)


class Leaderboard:
    """The results of many runs, as pandas DataFrames. Each call first indexes what is new in the work dirs.

    Example:
        ```python
        board = Leaderboard("outputs/default")
        board.table().pivot(index="model", columns=["dataset", "protocol"], values="score")
        ```

    Args:
        *work_dirs: Folders or URLs that hold runs.
        database: A SQLite or PostgreSQL URL. Default: `leaderboard.db` in the first work dir.

    Raises:
        CompassError: The URL is not valid, or there is no `database` and the first work dir is not a local folder.
    """

    def __init__(self, *work_dirs: str | os.PathLike[str], database: str | None = None) -> None:
        self._work_dirs = [os.fspath(work_dir) for work_dir in work_dirs]
        self._database = Database(database) if database else _default_database(self._work_dirs)

    def table(self, name: str | None = None) -> "DataFrame":
        """Return each model's last complete score on each dataset, ranked among those of the same protocol.

        Args:
            name: The leaderboard, which is a spec's `name`. Default: that of the newest run.

        Returns:
            A row for each model and dataset. Its columns include `score`, the interval's `low` and `high`, `rank`,
            `tied`, the time `evaluated`, and `caveats`, which holds their kinds separated by spaces.

        Raises:
            CompassError: There is no such leaderboard, or the database cannot be used.
        """
        with self._queries(name) as queries:
            board = name or next(iter(queries.boards()), "")
            return _data_frame(queries.standings(board).records(), RECORD_COLUMNS)

    def scores(self, name: str | None = None) -> "DataFrame":
        """Return every row of every run's summary, oldest first. This includes subsets and secondary metrics.

        Args:
            name: The leaderboard, which is a spec's `name`. Default: all of them.

        Raises:
            CompassError: There is no such leaderboard, or the database cannot be used.
        """
        with self._queries(name) as queries:
            return _data_frame(map(attrgetter(*_SCORE_COLUMNS), queries.scores(name)), _SCORE_COLUMNS)

    def runs(self, name: str | None = None) -> "DataFrame":
        """Return every run with its verdict and its location, newest first.

        Args:
            name: The leaderboard, which is a spec's `name`. Default: all of them.

        Raises:
            CompassError: There is no such leaderboard, or the database cannot be used.
        """
        with self._queries(name) as queries:
            return _data_frame(map(attrgetter(*_RUN_COLUMNS), queries.runs(name)), _RUN_COLUMNS)

    @contextlib.contextmanager
    def _queries(self, board: str | None) -> Iterator[Queries]:
        """Bring the database up to date, open it, and check that it has this board."""
        sync(self._database, self._work_dirs)
        with self._database.reading() as connection:
            queries = Queries(connection)
            if board and board not in queries.boards():
                raise InputError(f"There is no leaderboard {board!r}. {suggest(board, queries.boards())}")
            yield queries


def _default_database(work_dirs: Sequence[str]) -> Database:
    first = Location.of(work_dirs[0]) if work_dirs else None
    if first is None or not first.is_local:
        raise InputError("Give a work dir on this machine, or a database such as sqlite:///leaderboard.db.")
    if not first.exists():
        raise no_such_file("The work dir", first.path)
    return Database.in_folder(first.path)


def _data_frame(rows: Iterable[tuple[Any, ...]], columns: Sequence[str]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(list(rows), columns=list(columns))
