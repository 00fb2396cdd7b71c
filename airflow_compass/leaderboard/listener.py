"""The listener that copies a run's results into the leaderboard's database."""

import contextlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from airflow_compass.redaction import redact

if TYPE_CHECKING:
    from sqlalchemy.engine import URL

    from airflow_compass.results.reader import RunReader
    from airflow_compass.store import RunFolder

log = logging.getLogger(__name__)


class LeaderboardIndex:
    """A `RunListener` that indexes a run each time it reaches a conclusion.

    The database is only an index, and the leaderboard catches up from the store. So a failure here is logged as a
    warning and never holds a release.

    Args:
        database_url: A SQLite or PostgreSQL URL. It may also be a function that returns one, so that a failure to
            look it up is only a warning too.
        main_work_dir: The work dir from which the leaderboard is rebuilt. If a run lies elsewhere, its work dir is
            recorded there.
    """

    def __init__(self, database_url: "str | URL | Callable[[], str | URL]", main_work_dir: str | None = None) -> None:
        self._database_url = database_url
        self._main_work_dir = main_work_dir

    def summarized(self, run: "RunReader") -> None:
        """Index the run's scores."""
        self.index(run.folder)

    def decided(self, run: "RunReader") -> None:
        """Index the gate's verdict."""
        self.index(run.folder)

    def index(self, folder: "RunFolder") -> None:
        """Index a run as it is stored now. Called after planning, it lists the run before it has scores."""
        # SQLAlchemy is slow to import.
        from airflow_compass.leaderboard.database import Database
        from airflow_compass.leaderboard.indexing import index_run, remember_work_dir

        if self._main_work_dir is not None:
            try:
                remember_work_dir(self._main_work_dir, folder)
            except Exception as error:
                log.warning("This run's work dir is not noted for rebuilding the leaderboard: %s", redact(str(error)))
        try:
            url = self._database_url() if callable(self._database_url) else self._database_url
            with contextlib.closing(Database(url)) as database:
                index_run(database, folder)
        except Exception as error:
            log.warning("The leaderboard is not updated: %s", redact(str(error)))
