"""The pages about many runs. They read only the database."""

import csv
import io
from collections.abc import Sequence
from functools import cache

from airflow_compass.leaderboard.chart import Chart
from airflow_compass.leaderboard.site import NotFoundError, Site, Slice
from airflow_compass.leaderboard.standings import RECORD_COLUMNS

# A browser takes long to lay out more.
_CELLS_PER_PAGE = 1000
_FEWEST_MODELS = 10
_RUNS_PER_PAGE = 50
_MOST_LINES = 8
_POINTS_PER_LINE = 100
_POINTS_PER_PAGE = 40
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def table(site: Site, board: str = "", sort: str = "", reverse: str = "", search: str = "", page: int = 1) -> str:
    board = site.board(board)
    standings = site.standings(board)
    sort = sort or standings.default_order
    entries = [
        own for own in standings.ordered(sort, reverse=bool(reverse)) if search.casefold() in own.model.casefold()
    ]
    size = max(_CELLS_PER_PAGE // (len(standings.columns) or 1), _FEWEST_MODELS)
    return site.render(
        "table",
        board,
        standings=standings,
        entries=Slice.of(entries, page, size if site.live else len(entries)),
        newest=next(iter(site.queries.runs(board, most=1)), None),
        asked={"board": board, "sort": sort, "reverse": reverse, "search": search},
    )


def table_csv(site: Site, board: str = "") -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(RECORD_COLUMNS)
    inert = cache(_inert)
    for record in site.standings(site.board(board)).records():
        writer.writerow([inert(value) if isinstance(value, str) else value for value in record])
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS) else text


def history(site: Site, board: str = "", dataset: str = "", model: Sequence[str] = (), page: int = 1) -> str:
    board = site.board(board)
    datasets = site.names(board, "dataset")
    if dataset and dataset not in datasets:
        raise NotFoundError(f"The leaderboard {board!r} has no dataset {dataset!r}.")
    dataset = dataset or next(iter(datasets), "")
    columns = site.queries.standings(board, dataset).columns
    available = [name for column in columns for name in column.best_first()]
    chosen = ([name for name in available if name in model] or available)[:_MOST_LINES]
    series = {name: site.queries.history(board, dataset, name, _POINTS_PER_LINE) for name in chosen}
    points = sorted((point for own in series.values() for point in own), key=lambda own: own.run_id, reverse=True)
    # One chart for each protocol, the newest first: a line across protocols would show a change that never was.
    charts = [
        Chart({name: [point for point in own if point.protocol == protocol] for name, own in series.items()})
        for protocol in dict.fromkeys(point.protocol for point in points)
    ]
    return site.render(
        "history",
        board,
        datasets=datasets,
        available=available,
        chosen=chosen,
        full=len(chosen) == _MOST_LINES,
        charts=charts,
        cut_at=_POINTS_PER_LINE if _POINTS_PER_LINE in map(len, series.values()) else None,
        points=Slice.of(points, page, _POINTS_PER_PAGE if site.live else len(points)),
        run_urls={run: site.url("run", run=run) for run in {point.run_id for point in points}},
        dataset=dataset,
        asked={"board": board, "dataset": dataset, "model": chosen},
    )


def runs(site: Site, board: str = "", page: int = 1) -> str:
    board = site.board(board)
    listed = Slice.fetched(lambda start, most: site.queries.runs(board, start, most), page, _RUNS_PER_PAGE)
    return site.render("runs", board, runs=listed)
