"""What every page needs: the viewer's queries, the runs' files, links and the templates."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal
from urllib.parse import quote, urlencode

from jinja2 import Environment

from airflow_compass.errors import CompassError
from airflow_compass.leaderboard.queries import IndexedRun, Queries
from airflow_compass.leaderboard.query_cache import QueryCache
from airflow_compass.leaderboard.run_cache import open_reader
from airflow_compass.leaderboard.run_identity import start_time
from airflow_compass.leaderboard.standings import Standings
from airflow_compass.report.templating import template_environment
from airflow_compass.results.reader import RunReader

_SCRIPT = (files(__package__) / "templates/page.js").read_text()
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
# A second line of defence behind escaping: nothing loads from elsewhere, and only our one script runs.
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'"
)

# A page shows at most two runs, but an export visits them all.
_MAX_OPEN_READERS = 2


class NotFoundError(CompassError):
    """There is no such thing, or none that this viewer may see."""


class Site:
    """The leaderboard as one request sees it. All pages lie in one folder, so relative links work under any prefix.

    Args:
        queries: The viewer's queries.
        query_cache: The cache that requests share.
        airflow_url: Where Airflow's UI is, or None outside Airflow.
    """

    live = True
    """False in an export, which has no server behind it and may be published."""

    def __init__(self, queries: Queries, query_cache: QueryCache, airflow_url: str | None = None) -> None:
        self.queries = queries
        self._query_cache = query_cache
        self._airflow_url = airflow_url
        self._open_reader = lru_cache(_MAX_OPEN_READERS)(open_reader)

    def url(self, route: str, /, **parameters: Any) -> str | None:
        """Return a page's relative address, without the empty parameters. None if this site has no such page."""
        query = urlencode({name: value for name, value in parameters.items() if value}, doseq=True)
        return f"./{route}?{query}" if query else f"./{route}"

    def airflow_url(self, dag_id: str = "", run_id: str = "", task_id: str = "", map_index: int = -1) -> str | None:
        """Return the address of Airflow's UI, or of a DAG, a DAG run or a task in it. None outside Airflow."""
        if self._airflow_url is None:
            return None
        names = {"dags": dag_id, "runs": run_id, "tasks": task_id}
        segments = [f"{kind}/{quote(name, safe=':+')}" for kind, name in names.items() if name]
        if map_index >= 0:
            segments.append(f"mapped/{map_index}")
        return f"{self._airflow_url.rstrip('/')}/{'/'.join(segments)}"

    def find_board(self, name: str) -> str:
        """Check a leaderboard's name. For an empty name, return that of the board with the newest run."""
        boards = self.queries.boards()
        if not name:
            return boards[0] if boards else ""
        if name not in boards:
            raise NotFoundError(f"There is no leaderboard {name!r} that you may see.")
        return name

    def standings(self, board: str) -> Standings:
        return self._query_cache.get(Queries.standings, self.queries, board)

    def names(self, board: str, column: Literal["model", "dataset"]) -> Sequence[str]:
        return self._query_cache.get(Queries.names, self.queries, board, column)

    def open_run(self, run_id: str) -> tuple[IndexedRun, RunReader]:
        """Return a run's row in the database, and a reader of its files. Only an indexed run is ever opened."""
        run = self.queries.run(run_id)
        if run is None:
            raise NotFoundError("There is no such run that you may see.")
        return run, self._open_reader(run.location)

    def render(self, template: str, board: str, **values: Any) -> str:
        """Render one of the board's pages. The template's name also says which tab is the current one."""
        page = _environment().get_template(f"{template}.html")
        return page.render(site=self, url=self.url, board=board, boards=self.queries.boards(), tab=template, **values)


def error_page(message: str) -> str:
    """Render a page that shows only this message."""
    return _environment().get_template("error.html").render(message=message)


@cache
def _environment() -> Environment:
    environment = template_environment(__package__)
    environment.globals.update(start_time=start_time, script=_SCRIPT, policy=CONTENT_SECURITY_POLICY)
    return environment
