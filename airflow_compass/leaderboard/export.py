"""The leaderboard as a folder of files, made by following its own links."""

import json
from pathlib import Path
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import CompassError, InputError
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.queries import Queries
from airflow_compass.leaderboard.query_cache import QueryCache
from airflow_compass.leaderboard.routes import CSV, PAGES
from airflow_compass.leaderboard.site import Site, error_page
from airflow_compass.records import FORMAT

_MANIFEST = ".compass-export.json"
_SCORE_ROUTES = ("", CSV, "history", "runs", "run")
_SAMPLE_ROUTES = ("samples", "flips")
# Sorting and filtering would multiply the number of files.
_SERVER_ONLY_PARAMETERS = {"sort", "search", "status"}


class _StaticSite(Site):
    """A site whose addresses are file names. It remembers each page that it has linked to."""

    live = False

    def __init__(self, queries: Queries, *, samples: bool) -> None:
        super().__init__(queries, QueryCache())
        self._routes = _SCORE_ROUTES + _SAMPLE_ROUTES if samples else _SCORE_ROUTES
        self.linked_pages: dict[str, tuple[str, dict[str, Any]]] = {"index.html": ("", {})}

    def url(self, route: str, /, **parameters: Any) -> str | None:
        parameters = {name: value for name, value in parameters.items() if value}
        if parameters.get("page") == 1:
            del parameters["page"]
        if route not in self._routes or parameters.keys() & _SERVER_ONLY_PARAMETERS:
            return None
        stem, _, suffix = (route or "table").partition(".")
        file_name = f"{stem}-{digest(parameters)[:16]}.{suffix or 'html'}"
        self.linked_pages[file_name] = (route, parameters)
        return file_name

    def render_file(self, file_name: str) -> str:
        route, parameters = self.linked_pages[file_name]
        try:
            return PAGES[route](self, **parameters)
        except CompassError:
            return error_page("This page's run was not in the store when the site was exported.")


def export(database: Database, folder: Path, *, samples: bool) -> int:
    """Write the static site, and return its number of files. `samples` adds prompts, replies and references."""
    _remove_earlier_export(folder)
    written: set[str] = set()
    try:
        with database.reading() as connection:
            site = _StaticSite(Queries(connection), samples=samples)
            while pending := site.linked_pages.keys() - written:
                for file_name in sorted(pending):
                    text = site.render_file(file_name)
                    # Listed first, so that the next export also removes a file that is only half written.
                    written.add(file_name)
                    (folder / file_name).write_bytes(text.encode())
    finally:
        (folder / _MANIFEST).write_text(json.dumps({"format": FORMAT, "files": sorted(written)}))
    return len(written)


def _remove_earlier_export(folder: Path) -> None:
    """Delete the files that an earlier export listed, so that its samples do not stay published, and no others."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / _MANIFEST).exists():
            for file_name in json.loads((folder / _MANIFEST).read_text())["files"]:
                (folder / Path(file_name).name).unlink(missing_ok=True)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot export to {folder}: {error}") from None
    if (folder / "index.html").exists():
        raise InputError(f"{folder} holds an index.html that is not from an export. Choose another folder.")
