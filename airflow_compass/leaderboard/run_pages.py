"""The pages about one run. They read the store."""

from collections import Counter
from typing import Any

from airflow_compass.leaderboard.indexing import run_id
from airflow_compass.leaderboard.shards import shard_status
from airflow_compass.leaderboard.site import NotFoundError, Site, Slice
from airflow_compass.records.decisions import GateCheck
from airflow_compass.report.page import as_text
from airflow_compass.results.baselines import model_of
from airflow_compass.results.compare import dataset_lines
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.run_metadata import RunMetadata

_SCORES_PER_PAGE = 100
_SHARDS_PER_PAGE = 100
_SAMPLES_PER_PAGE = 25
_DECISIONS_SHOWN = 20
_SEARCHED = ("prompt", "response", "reasoning", "extracted", "reference", "id", "error")


def overview(site: Site, run: str = "", page: int = 1) -> str:
    row, scored = site.run(run)
    notes, decision = RunMetadata(scored.folder), scored.folder.gate()

    def flips_url(check: GateCheck) -> str | None:
        if check.comparison is None:
            return None
        baseline = check.comparison.baseline
        sides = {"run": run, "candidate": check.model, "baseline": baseline.model}
        sides["baseline_run"] = run_id(RunFolder(Location.of(baseline.location)))
        if check.comparison.group:
            return site.url("compare", **sides)
        return site.url("flips", **sides, dataset=check.dataset, subset=check.subset, metric=check.metric)

    return site.render(
        "run",
        row.board,
        run=row,
        plan=scored.plan,
        decision=decision,
        earlier=[own for own in notes.decisions(_DECISIONS_SHOWN) if not decision or own.decided != decision.decided],
        findings=notes.findings(scored.plan),
        scores=Slice.fetched(lambda start, most: site.queries.totals(run, start, most), page, _SCORES_PER_PAGE),
        flips_url=flips_url,
    )


def shards(site: Site, run: str = "", page: int = 1) -> str:
    row, scored = site.run(run)
    folder, plan = scored.folder, scored.plan
    problems = None
    if folder.has_summary():
        problems = {} if row.complete else scored.incomplete_shards
    problems_first = scored.lazy_shards.sorted_by("id", lambda shard: shard not in (problems or ()))
    listed = Slice.fetched(problems_first.part, page, _SHARDS_PER_PAGE)
    statuses = [shard_status(folder, plan, shard, problems) for shard in listed.rows]
    return site.render(
        "shards",
        row.board,
        run=row,
        count=len(scored.lazy_shards),
        states=Counter(status.state for status in statuses),
        shards=Slice(sorted(statuses, key=lambda own: not own.problem), listed.number, listed.more),
    )


def samples(
    site: Site, run: str = "", model: str = "", dataset: str = "", status: str = "", search: str = "", page: int = 1
) -> str:
    row, scored = site.run(run)
    side = model_of(scored, model or next(iter(scored.plan.models)))
    if dataset and dataset not in scored.plan.datasets:
        raise NotFoundError(f"Run {row.name} has no dataset {dataset!r}.")
    dataset = dataset or next(iter(side.decodings))
    lines = (line for line in dataset_lines(side, dataset) if _matches(line, status, search.casefold()))
    return site.render(
        "samples",
        row.board,
        run=row,
        plan=scored.plan,
        lines=Slice.of(lines, page, _SAMPLES_PER_PAGE),
        asked={"run": run, "model": side.model, "dataset": dataset, "status": status, "search": search},
    )


def _matches(line: dict[str, Any], status: str, search: str) -> bool:
    if status and not (line["cut_off"] if status == "cut_off" else line["status"] == status):
        return False
    texts = (as_text(line.get(key)) for key in (*_SEARCHED, "subset"))
    return not search or any(search in text.casefold() for text in texts)
