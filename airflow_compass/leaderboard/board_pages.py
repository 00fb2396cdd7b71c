"""The pages about many runs. They read only the database."""

import csv
import io
from collections.abc import Mapping, Sequence
from functools import cache, partial

from airflow_compass.leaderboard.chart import Chart, HistoryPoint
from airflow_compass.leaderboard.paging import fetch_page, paginate
from airflow_compass.leaderboard.site import NotFoundError, Site
from airflow_compass.leaderboard.standings import RECORD_COLUMNS

# A browser takes long to lay out more cells than this.
_CELLS_PER_PAGE = 1000
_MIN_MODELS_PER_PAGE = 10
_RUNS_PER_PAGE = 50
_MAX_MODELS_IN_CHART = 8
_MAX_POINTS_PER_MODEL = 100
_POINTS_PER_PAGE = 40
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def scores_page(site: Site, board: str = "", sort: str = "", reverse: str = "", search: str = "", page: int = 1) -> str:
    """Show each model's last complete score on each dataset."""
    board = site.find_board(board)
    standings = site.standings(board)
    sort = sort or standings.default_sort_key
    models = [
        standing
        for standing in standings.sorted_models(sort, reverse=bool(reverse))
        if search.casefold() in standing.model.casefold()
    ]
    if site.live:
        page_size = max(_CELLS_PER_PAGE // max(len(standings.columns), 1), _MIN_MODELS_PER_PAGE)
    else:
        # An exported table is sorted in the browser, which needs all its rows.
        page_size = len(models)
    newest_runs = site.queries.runs(board, limit=1)
    return site.render(
        "table",
        board,
        standings=standings,
        models=paginate(models, page, page_size),
        newest_run=newest_runs[0] if newest_runs else None,
        parameters={"board": board, "sort": sort, "reverse": reverse, "search": search},
    )


def scores_csv(site: Site, board: str = "") -> str:
    """Return the same scores as CSV, a line for each model and dataset."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(RECORD_COLUMNS)
    # The same few names fill most cells.
    escape = cache(_escape_formula)
    for record in site.standings(site.find_board(board)).records():
        writer.writerow([escape(value) if isinstance(value, str) else value for value in record])
    return text.getvalue()


def _escape_formula(text: str) -> str:
    """Put a quote before text that a spreadsheet would run as a formula."""
    if text.startswith(_FORMULA_PREFIXES) or text.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{text}"
    return text


def history_page(site: Site, board: str = "", dataset: str = "", model: Sequence[str] = (), page: int = 1) -> str:
    """Chart one dataset's scores across runs, for the given models or else the best."""
    board = site.find_board(board)
    datasets = site.names(board, "dataset")
    if dataset and dataset not in datasets:
        raise NotFoundError(f"The leaderboard {board!r} has no dataset {dataset!r}.")
    if not dataset and datasets:
        dataset = datasets[0]

    columns = site.queries.standings(board, dataset).columns
    all_models = [name for column in columns for name in column.best_first()]
    requested_models = [name for name in all_models if name in model]
    shown_models = (requested_models or all_models)[:_MAX_MODELS_IN_CHART]
    series = {name: site.queries.history(board, dataset, name, _MAX_POINTS_PER_MODEL) for name in shown_models}
    points = [point for model_points in series.values() for point in model_points]
    points.sort(key=lambda point: point.run_id, reverse=True)
    # Each protocol gets its own chart, the newest first. A line across protocols would show a change that never was.
    protocols = dict.fromkeys(point.protocol for point in points)
    is_truncated = any(len(model_points) == _MAX_POINTS_PER_MODEL for model_points in series.values())
    return site.render(
        "history",
        board,
        dataset=dataset,
        datasets=datasets,
        all_models=all_models,
        shown_models=shown_models,
        is_full=len(shown_models) == _MAX_MODELS_IN_CHART,
        charts=[_chart(series, protocol) for protocol in protocols],
        point_limit=_MAX_POINTS_PER_MODEL if is_truncated else None,
        points=paginate(points, page, _POINTS_PER_PAGE if site.live else len(points)),
        run_urls={run_id: site.url("run", run=run_id) for run_id in {point.run_id for point in points}},
        parameters={"board": board, "dataset": dataset, "model": shown_models},
    )


def _chart(series: Mapping[str, Sequence[HistoryPoint]], protocol: str) -> Chart:
    return Chart({model: [point for point in series[model] if point.protocol == protocol] for model in series})


def runs_page(site: Site, board: str = "", page: int = 1) -> str:
    """List the board's runs, newest first."""
    board = site.find_board(board)
    return site.render("runs", board, runs=fetch_page(partial(site.queries.runs, board), page, _RUNS_PER_PAGE))
