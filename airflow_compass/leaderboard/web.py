"""The leaderboard as an ASGI app. It has one route, so nothing can be reached without passing the viewer's check."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from airflow_compass.errors import CompassError, InputError, UnavailableError
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.kept import Kept
from airflow_compass.leaderboard.queries import Queries, dag_ids_in
from airflow_compass.leaderboard.refresher import Refresher
from airflow_compass.leaderboard.routes import CSV, PAGES
from airflow_compass.leaderboard.site import POLICY, NotFoundError, Site, error_page

Permits = Callable[[Collection[str]], Collection[str] | None]
"""Of the DAG ids in the database, those whose runs a viewer may see. None allows all."""

DAG_RUN = "dag-run"

_LAST_PAGE = 10**6
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def anyone() -> Permits:
    return lambda _: None


def create_app(
    open_index: Callable[[], tuple[Database, Sequence[str]]],
    viewer: Callable[..., Permits] = anyone,
    airflow_url: str | None = None,
) -> FastAPI:
    """`open_index` gives the database and its work dirs. `viewer` is a dependency, which may refuse the request."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    kept = Kept()

    @cache
    def index() -> tuple[Database, Refresher]:
        database, work_dirs = open_index()
        return database, Refresher(database, work_dirs)

    @app.get("/{route:path}")
    def serve(route: str, request: Request, permits: Annotated[Permits, Depends(viewer)]) -> Response:
        try:
            database, refresher = index()
            with database.reading() as connection:
                empty = not dag_ids_in(connection)
            refresher.refresh(urgent=empty)
            with database.reading() as connection:
                site = Site(Queries(connection, permits(dag_ids_in(connection))), kept, airflow_url)
                return _respond(site, route, request)
        except CompassError as error:
            status = 503 if isinstance(error, UnavailableError) else 404
            return HTMLResponse(error_page(str(error)), status, _HEADERS)

    return app


def _respond(site: Site, route: str, request: Request) -> Response:
    if any("\0" in value for _, value in request.query_params.multi_items()):
        raise InputError("No name holds a NUL character.")
    if route == DAG_RUN:
        return RedirectResponse(_page_of_task(site, **_arguments(_page_of_task, request)) or "./")
    if route not in PAGES:
        raise NotFoundError("There is no such page.")
    text = PAGES[route](site, **_arguments(PAGES[route], request))
    if route == CSV:
        return Response(text, 200, _HEADERS | {"Content-Disposition": f'attachment; filename="{CSV}"'}, "text/csv")
    return HTMLResponse(text, 200, _HEADERS)


def _arguments(page: Callable[..., object], request: Request) -> dict[str, Any]:
    """The query parameters that the page takes, each of the type of its default."""
    arguments: dict[str, Any] = {}
    for name, parameter in list(inspect.signature(page).parameters.items())[1:]:
        if values := request.query_params.getlist(name):
            if isinstance(parameter.default, int):
                arguments[name] = min(max(int(values[0][:9]), 1), _LAST_PAGE) if values[0].isdecimal() else 1
            else:
                arguments[name] = values if isinstance(parameter.default, tuple) else values[0]
    return arguments


def _page_of_task(site: Site, dag_id: str = "", run_id: str = "", task_id: str = "", view: str = "") -> str | None:
    """A DAG run may hold several evaluations. A task's own is the one whose plan lies nearest in the task groups."""
    runs = site.queries.matching_runs(dag_id=dag_id, dag_run_id=run_id) if dag_id else ()
    if not runs:
        raise NotFoundError("This DAG run has planned no evaluation yet, or none that you may see.")
    nearest = max(runs, key=lambda run: sum(map(str.__eq__, run.task_id.split("."), task_id.split("."))))
    return site.url("shards" if view == "shards" else "run", run=nearest.id)
