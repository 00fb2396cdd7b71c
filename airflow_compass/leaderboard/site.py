"""What every page needs: the viewer's queries, links, paging and the templates."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import islice
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

from jinja2 import Environment

from airflow_compass.errors import CompassError
from airflow_compass.leaderboard.indexing import stamps, started
from airflow_compass.leaderboard.kept import Kept
from airflow_compass.leaderboard.queries import Queries
from airflow_compass.leaderboard.standings import Standings
from airflow_compass.report.page import templates
from airflow_compass.results.reader import RunReader
from airflow_compass.store import Location, RunFolder

Item = TypeVar("Item")

SCRIPT = (files(__package__) / "templates/page.js").read_text()
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
# A second line of defence behind escaping: nothing loads from elsewhere, and only our one script runs.
POLICY = (
    f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'"
)


class NotFoundError(CompassError):
    """There is no such thing, or none that this viewer may see."""


@dataclass(frozen=True)
class Slice(Generic[Item]):
    """One page of a list."""

    rows: Sequence[Item]
    number: int
    more: bool

    @classmethod
    def of(cls, rows: Iterable[Item], number: int, size: int) -> "Slice[Item]":
        taken = list(islice(rows, (number - 1) * size, number * size + 1))
        return cls(taken[:size], number, len(taken) > size)

    @classmethod
    def fetched(cls, fetch: Callable[[int, int], Sequence[Item]], number: int, size: int) -> "Slice[Item]":
        taken = fetch((number - 1) * size, size + 1)
        return cls(taken[:size], number, len(taken) > size)


class Site:
    """The served site. Its pages lie side by side, so that relative links work under any prefix."""

    live = True

    def __init__(self, queries: Queries, kept: Kept, airflow_url: str | None = None) -> None:
        self.queries, self._kept, self._airflow_url = queries, kept, airflow_url

    def url(self, route: str, /, **parameters: Any) -> str | None:
        """None where this site has no such page."""
        query = urlencode({key: value for key, value in parameters.items() if value}, doseq=True)
        return f"./{route}{'?' * bool(query)}{query}"

    def airflow(self, dag_id: str = "", run_id: str = "", task_id: str = "", map_index: int = -1) -> str | None:
        """The page of Airflow's UI for as much as is given."""
        if self._airflow_url is None:
            return None
        parts = {"dags": dag_id, "runs": run_id, "tasks": task_id, "mapped": str(map_index) * (map_index >= 0)}
        path = "/".join(f"{kind}/{quote(name, safe=':+')}" for kind, name in parts.items() if name)
        return f"{self._airflow_url.rstrip('/')}/{path}"

    def board(self, name: str) -> str:
        """The named leaderboard, or the one with the newest run."""
        boards = self.queries.boards()
        if name and name not in boards:
            raise NotFoundError(f"There is no leaderboard {name!r} that you may see.")
        return name or next(iter(boards), "")

    def standings(self, board: str) -> Standings:
        return self._kept.ask(Queries.standings, self.queries, board)

    def names(self, board: str, column: str) -> Sequence[str]:
        return self._kept.ask(Queries.names, self.queries, board, column)

    def run(self, key: str) -> tuple[Any, RunReader]:
        """A run's row in the database, and its files. Only what is indexed is ever opened."""
        if (row := self.queries.run(id=key)) is None:
            raise NotFoundError("There is no such run that you may see.")
        return row, _opened(row.location, stamps(RunFolder(Location.of(row.location)))[0])

    def render(self, template: str, board: str, **values: Any) -> str:
        shared = {"site": self, "url": self.url, "board": board, "boards": self.queries.boards(), "tab": template}
        return _templates().get_template(f"{template}.html").render(shared | values)


def error_page(message: str) -> str:
    return _templates().get_template("error.html").render(message=message)


@lru_cache(maxsize=4)
def _opened(location: str, stamp: str) -> RunReader:
    """A large run's plan takes long to read, and a viewer stays with a run for many pages. A new stamp reads anew."""
    return RunReader(RunFolder(Location.of(location)))


@cache
def _templates() -> Environment:
    environment = templates(__package__)
    environment.globals.update(started=started, script=SCRIPT, policy=POLICY)
    return environment
