"""The pages about one run. They read the store."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from airflow_compass.errors import InputError
from airflow_compass.leaderboard.paging import fetch_page, paginate
from airflow_compass.leaderboard.run_identity import run_id
from airflow_compass.leaderboard.shards import shard_status
from airflow_compass.leaderboard.site import NotFoundError, Site
from airflow_compass.records import ShardProblem
from airflow_compass.records.decisions import GateCheck
from airflow_compass.report.templating import as_text
from airflow_compass.report.wording import row_caveat_lines
from airflow_compass.results.baselines import model_of
from airflow_compass.results.compare import dataset_lines
from airflow_compass.results.reader import RunReader
from airflow_compass.results.samples import has_status
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.packs import DamagedError
from airflow_compass.store.run_metadata import RunMetadata

Part = TypeVar("Part")

_SCORES_PER_PAGE = 100
_SHARDS_PER_PAGE = 100
_SAMPLES_PER_PAGE = 25
_MAX_DECISIONS = 20
_SEARCHED_FIELDS = (
    "prompt",
    "response",
    "reasoning",
    "tool_calls",
    "messages",
    "extracted",
    "reference",
    "id",
    "error",
    "subset",
)


def overview_page(site: Site, run: str = "", page: int = 1) -> str:
    """Show the run's gate, quality findings, scores, provenance and earlier decisions."""
    indexed_run, reader = site.open_run(run)
    metadata = RunMetadata(reader.folder)
    lost_files: list[str] = []
    decision = _unless_damaged(lambda: reader.decision, lost_files)
    decisions = _unless_damaged(lambda: metadata.decisions(_MAX_DECISIONS), lost_files) or []
    plan = _unless_damaged(lambda: reader.plan, lost_files)
    findings = _unless_damaged(lambda: metadata.findings(plan), lost_files) if plan else None
    scores = fetch_page(partial(site.queries.totals, run), page, _SCORES_PER_PAGE)
    caveat_lines = _unless_damaged(lambda: _caveat_lines(reader, scores.rows), lost_files)
    episodes = None
    if plan and scores.rows and any(dataset.environment for dataset in plan.datasets.values()):
        episodes = _unless_damaged(lambda: reader.summary.episodes, lost_files)
    return site.render(
        "run",
        indexed_run.board,
        run=indexed_run,
        notices=plan.notices if plan else [],
        decision=decision,
        earlier_decisions=[earlier for earlier in decisions if not decision or earlier.decided != decision.decided],
        findings=findings or [],
        scores=scores,
        caveat_lines=caveat_lines or [],
        episodes=episodes or [],
        flips_url=partial(_flips_url, site, run),
        lost_files=lost_files,
    )


def _unless_damaged(read: Callable[[], Part], lost_files: list[str]) -> Part | None:
    """Read one part of a page. If its file is missing or damaged, note that and go on without it."""
    try:
        return read()
    except (DamagedError, InputError) as error:
        lost_files.append(str(error))
        return None


def _caveat_lines(reader: RunReader, totals: Sequence[Any]) -> list[str]:
    """Explain the caveats of these indexed scores. The summary, which can be large, is read only if there are any."""
    marked = {(total.model, total.dataset) for total in totals if total.caveats}
    rows = (row for model in sorted({model for model, _ in marked}) for row in reader.rows_of(model))
    return row_caveat_lines(row for row in rows if row.subset is None and (row.model, row.dataset) in marked)


def _flips_url(site: Site, run: str, check: GateCheck) -> str | None:
    """Return the address of the samples that got worse under a check. A group has none, so it gets its comparison."""
    if check.comparison is None:
        return None
    baseline = check.comparison.baseline
    sides = {
        "run": run,
        "candidate": check.model,
        "baseline": baseline.model,
        "baseline_run": run_id(RunFolder(Location.of(baseline.location))),
    }
    if check.comparison.group:
        return site.url("compare", **sides)
    return site.url("flips", **sides, dataset=check.dataset, subset=check.subset, metric=check.metric)


def shards_page(site: Site, run: str = "", page: int = 1) -> str:
    """Show each shard's progress or the cause of its failure, with the failed shards first."""
    indexed_run, reader = site.open_run(run)
    incomplete_shards: Mapping[str, ShardProblem] | None = None
    if reader.folder.has_summary():
        # A complete run's summary need not be parsed.
        incomplete_shards = {} if indexed_run.complete else reader.incomplete_shards
    shards = reader.lazy_shards
    if incomplete_shards:
        shards = shards.sorted_by("id", lambda shard_id: shard_id not in incomplete_shards)
    list_page = fetch_page(shards.part, page, _SHARDS_PER_PAGE)
    statuses = [shard_status(reader, shard, incomplete_shards) for shard in list_page.rows]
    return site.render(
        "shards",
        indexed_run.board,
        run=indexed_run,
        shard_count=len(shards),
        state_counts=Counter(status.state for status in statuses),
        shards=sorted(statuses, key=lambda status: not status.problem),
        page=list_page,
    )


def samples_page(
    site: Site, run: str = "", model: str = "", dataset: str = "", status: str = "", search: str = "", page: int = 1
) -> str:
    """Show a model's samples on a dataset, by default the run's first model on its first dataset."""
    indexed_run, reader = site.open_run(run)
    side = model_of(reader, model or next(iter(reader.plan.models)))
    if dataset and dataset not in reader.plan.datasets:
        raise NotFoundError(f"Run {indexed_run.name} has no dataset {dataset!r}.")
    dataset = dataset or next(iter(side.decodings))
    lost_files: list[str] = []
    samples = (sample for sample in dataset_lines(side, dataset, lost_files.append) if has_status(sample, status))
    if search:
        samples = (sample for sample in samples if _contains(sample, search))
    return site.render(
        "samples",
        indexed_run.board,
        run=indexed_run,
        plan=reader.plan,
        samples=paginate(samples, page, _SAMPLES_PER_PAGE),
        lost_files=lost_files,
        parameters={"run": run, "model": side.model, "dataset": dataset, "status": status, "search": search},
    )


def _contains(sample: Mapping[str, Any], search: str) -> bool:
    return any(search.casefold() in as_text(sample.get(name)).casefold() for name in _SEARCHED_FIELDS)
