"""The pages that set two models side by side."""

from typing import Any

from airflow_compass.leaderboard.site import NotFoundError, Site, Slice
from airflow_compass.results.baselines import model_of
from airflow_compass.results.compare import compare_models, flipped_samples
from airflow_compass.results.pairing import Side, pair

_FLIPS_PER_PAGE = 20


def compare(
    site: Site, board: str = "", run: str = "", candidate: str = "", baseline_run: str = "", baseline: str = ""
) -> str:
    """A model whose run is not given is taken from the newest in which it has a score."""
    board = site.board(board or getattr(site.queries.run(id=run), "board", ""))
    values: dict[str, Any] = {"compared": None, "refused": {}}
    asked = {"run": run, "candidate": candidate, "baseline_run": baseline_run, "baseline": baseline}
    if candidate and baseline:
        asked["run"] = run or _newest_run(site, board, candidate)
        asked["baseline_run"] = baseline_run or _newest_run(site, board, baseline)
        compared, values["refused"] = compare_models(*_sides(site, **asked)[1:])
        values["compared"] = [own.figures for own in compared]
    models, runs = site.names(board, "model"), site.queries.runs(board, most=100)
    pinned = {"run": run, "baseline_run": baseline_run}
    return site.render("compare", board, models=models, runs=runs, asked=asked, pinned=pinned, **values)


def flips(
    site: Site,
    run: str = "",
    candidate: str = "",
    baseline_run: str = "",
    baseline: str = "",
    dataset: str = "",
    subset: str = "",
    metric: str = "",
    better: str = "",
    page: int = 1,
) -> str:
    asked = {"run": run, "candidate": candidate, "baseline_run": baseline_run, "baseline": baseline}
    row, theirs, ours = _sides(site, **asked)
    pairing = pair(theirs, ours, dataset, subset or None, metric or None)
    wanted = [flip for flip in pairing.flips.items() if (flip[1] > 0) == bool(better)]
    listed = Slice.of(sorted(wanted, key=lambda flip: -abs(flip[1])), page, _FLIPS_PER_PAGE)
    return site.render(
        "flips",
        row.board,
        run=row,
        pairing=pairing,
        flips=Slice(list(flipped_samples(theirs, ours, dataset, dict(listed.rows))), listed.number, listed.more),
        sides=asked,
        asked=asked | {"dataset": dataset, "subset": subset, "metric": metric, "better": better},
    )


def _sides(site: Site, run: str, candidate: str, baseline_run: str, baseline: str) -> tuple[Any, Side, Side]:
    row, scored = site.run(run)
    other = scored if baseline_run in ("", run) else site.run(baseline_run)[1]
    return row, model_of(other, baseline), model_of(scored, candidate)


def _newest_run(site: Site, board: str, model: str) -> str:
    if (run := site.queries.newest_run_of(board, model)) is None:
        raise NotFoundError(f"The model {model!r} has no complete score in {board!r}.")
    return run
