"""The leaderboard as an ASGI app. It has a single route, so nothing can be reached without the viewer's check."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from airflow_compass.errors import CompassError, InputError, StoreError, UnavailableError
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.queries import IndexedRun, Queries, all_dag_ids
from airflow_compass.leaderboard.query_cache import QueryCache
from airflow_compass.leaderboard.refresher import Refresher
from airflow_compass.leaderboard.routes import CSV, PAGES
from airflow_compass.leaderboard.site import CONTENT_SECURITY_POLICY, NotFoundError, Site, error_page
from airflow_compass.store.outages import impatient

Permits = Callable[[Collection[str]], Collection[str] | None]
"""Takes the DAG ids in the database, and returns those whose runs a viewer may see. None allows all."""

_DAG_RUN_ROUTE = "dag-run"
_MAX_PAGE_NUMBER = 10**6
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def anyone() -> Permits:
    """The `viewer` of a leaderboard without a login, who may see every run."""
    return lambda _: None


def create_app(
    open_index: Callable[[], tuple[Database, Sequence[str]]],
    viewer: Callable[..., Permits] = anyone,
    airflow_url: str | None = None,
) -> FastAPI:
    """Create the web app.

    Args:
        open_index: Returns the database and the work dirs that it indexes. It is called at the first request.
        viewer: A FastAPI dependency that says what the request's user may see. It may also refuse the request.
        airflow_url: Where Airflow's UI is, for links to DAG runs and tasks.
    """
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    query_cache = QueryCache()

    @cache
    def connect() -> tuple[Database, Refresher]:
        database, work_dirs = open_index()
        return database, Refresher(database, work_dirs)

    @app.get("/{route:path}")
    def serve(route: str, request: Request, permits: Annotated[Permits, Depends(viewer)]) -> Response:
        try:
            database, refresher = connect()
            with database.reading() as connection:
                is_empty = not all_dag_ids(connection)
            refresher.refresh(urgent=is_empty)
            with impatient(), database.reading() as connection:
                queries = Queries(connection, dag_ids=permits(all_dag_ids(connection)))
                return _respond(Site(queries, query_cache, airflow_url), route, request)
        except CompassError as error:
            status = 503 if isinstance(error, UnavailableError | StoreError) else 404
            return HTMLResponse(error_page(str(error)), status_code=status, headers=_HEADERS)

    return app


def _respond(site: Site, route: str, request: Request) -> Response:
    # PostgreSQL would refuse the query.
    if any("\0" in value for _, value in request.query_params.multi_items()):
        raise InputError("No name holds a NUL character.")
    if route == _DAG_RUN_ROUTE:
        return RedirectResponse(_url_for_task(site, **_page_arguments(_url_for_task, request)))
    if route not in PAGES:
        raise NotFoundError("There is no such page.")
    page = PAGES[route]
    text = page(site, **_page_arguments(page, request))
    if route == CSV:
        headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{CSV}"'}
        return Response(text, headers=headers, media_type="text/csv")
    return HTMLResponse(text, headers=_HEADERS)


def _page_arguments(page: Callable[..., object], request: Request) -> dict[str, Any]:
    """Return the query parameters that the page takes, each converted to the type of its default."""
    _site, *parameters = inspect.signature(page).parameters.values()
    arguments: dict[str, Any] = {}
    for parameter in parameters:
        values = request.query_params.getlist(parameter.name)
        if not values:
            continue
        if isinstance(parameter.default, int):
            arguments[parameter.name] = _page_number(values[0])
        elif isinstance(parameter.default, tuple):
            arguments[parameter.name] = values
        else:
            arguments[parameter.name] = values[0]
    return arguments


def _page_number(text: str) -> int:
    """Read a page number. Anything else stands for the first page."""
    if not text.isdecimal():
        return 1
    # Python refuses to convert thousands of digits.
    number = int(text[:9])
    return min(max(number, 1), _MAX_PAGE_NUMBER)


def _url_for_task(site: Site, dag_id: str = "", run_id: str = "", task_id: str = "", view: str = "") -> str:
    """Return the page that a link from Airflow's UI leads to.

    A DAG run may hold several evaluations. A task belongs to the one whose plan task shares most of its task groups.
    """
    runs = site.queries.runs_in_dag_run(dag_id, run_id) if dag_id else []
    if not runs:
        raise NotFoundError("This DAG run has planned no evaluation yet, or none that you may see.")

    def shared_groups(run: IndexedRun) -> int:
        pairs = zip(run.task_id.split("."), task_id.split("."), strict=False)
        return sum(plan_group == task_group for plan_group, task_group in pairs)

    route = "shards" if view == "shards" else "run"
    return site.url(route, run=max(runs, key=shared_groups).id) or "./"
