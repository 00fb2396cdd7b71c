"""The leaderboard as a folder of files, made by following its own links."""

import json
from pathlib import Path
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import CompassError, InputError
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.kept import Kept
from airflow_compass.leaderboard.queries import Queries
from airflow_compass.leaderboard.routes import CSV, PAGES
from airflow_compass.leaderboard.site import Site, error_page
from airflow_compass.records import FORMAT

_MANIFEST = ".compass-export.json"
_WITH_SCORES = ("", CSV, "history", "runs", "run")
_WITH_SAMPLES = ("samples", "flips")
# Sorting and filtering would multiply the pages.
_NEEDS_A_SERVER = ("sort", "search", "status")


class _StaticSite(Site):
    live = False

    def __init__(self, queries: Queries, *, samples: bool) -> None:
        super().__init__(queries, Kept())
        self._routes = _WITH_SCORES + _WITH_SAMPLES * samples
        self.linked: dict[str, tuple[str, dict[str, Any]]] = {"index.html": ("", {})}

    def url(self, route: str, /, **parameters: Any) -> str | None:
        given = {key: value for key, value in parameters.items() if value and (key, value) != ("page", 1)}
        if route not in self._routes or any(key in given for key in _NEEDS_A_SERVER):
            return None
        stem, _, suffix = (route or "table").partition(".")
        name = f"{stem}-{digest(given)[:16]}.{suffix or 'html'}"
        self.linked[name] = (route, given)
        return name


def export(database: Database, folder: Path, *, samples: bool) -> int:
    """Returns the number of files."""
    _clear(folder)
    written: set[str] = set()
    try:
        with database.reading() as connection:
            site = _StaticSite(Queries(connection), samples=samples)
            while pending := site.linked.keys() - written:
                for name in sorted(pending):
                    route, parameters = site.linked[name]
                    try:
                        text = PAGES[route](site, **parameters)
                    except CompassError:
                        text = error_page("This page's run was not in the store when the site was exported.")
                    written.add(name)
                    (folder / name).write_bytes(text.encode())
    finally:
        (folder / _MANIFEST).write_text(json.dumps({"format": FORMAT, "files": sorted(written)}))
    return len(written)


def _clear(folder: Path) -> None:
    """An earlier export's files go, lest its samples stay published. Nothing else is touched."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / _MANIFEST).exists():
            for name in json.loads((folder / _MANIFEST).read_text())["files"]:
                (folder / Path(name).name).unlink(missing_ok=True)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot export to {folder}: {error}") from None
    if (folder / "index.html").exists():
        raise InputError(f"{folder} holds an index.html that is not from an export. Choose another folder.")
