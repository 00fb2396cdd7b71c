"""The part of a dry run that shows the pods, loads and tokens of the models that load weights."""

from collections.abc import Sequence

from airflow_compass.backends.local.base import UNKNOWN_VERSION
from airflow_compass.errors import abridged
from airflow_compass.records import Plan, Shard
from airflow_compass.report.loads import time_cells
from airflow_compass.report.table import text_table
from airflow_compass.runners.jobs import Job, scoring_stage
from airflow_compass.stages.infer.forecast import Forecast
from airflow_compass.store import RunFolder

_HEADER = ("model", "pods", "GPUs", "loads", "prompt tokens", "reply tokens", "loading", "inferring", "time inferring")
_NOTE = (
    "Tokens and times are estimates, without cached work and with each shared prefix counted once. On one machine, "
    "shards that follow each other keep their model loaded."
)

_Pod = list[Shard]


def load_preview(run: RunFolder, plan: Plan, forecasts: Sequence[Forecast]) -> list[str]:
    """Return a table with a row for each local model, or for those that share a load, and the notes on it."""
    needed = _shards_with_work(plan, forecasts)
    pods_by_models: dict[tuple[str, ...], list[_Pod]] = {}
    for group in plan.load_groups():
        if plan.models[group[0].model].loads_weights:
            pods = pods_by_models.setdefault(tuple(dict.fromkeys(shard.model for shard in group)), [])
            if pod := [shard for shard in group if shard.id in needed]:
                pods.append(pod)
    paragraphs = []
    if pods_by_models:
        rows = [_cells(abridged(models), pods, plan) for models, pods in pods_by_models.items()]
        if len(rows) > 1:
            rows.append(_cells("total", [pod for pods in pods_by_models.values() for pod in pods], plan))
        paragraphs.append(f"{text_table(_HEADER, rows, text_columns=1)}\n{_NOTE}")
    return [*paragraphs, *_judge_note(run, plan), *_engine_note(plan)]


def _shards_with_work(plan: Plan, forecasts: Sequence[Forecast]) -> set[str]:
    """Return the ids of the local shards that lack a reply. The forecast says if any do, and the estimates which."""
    uncached = {(row.model, row.dataset) for row in forecasts if row.cached < row.requests or row.episodes}
    by_model: dict[str, list[Shard]] = {}
    for shard in plan.shards:
        if shard.expected and any((shard.model, piece.dataset) in uncached for piece in shard.pieces):
            by_model.setdefault(shard.model, []).append(shard)
    needed: set[str] = set()
    for shards in by_model.values():
        with_work = [shard for shard in shards if shard.expected and shard.expected.prompt_tokens]
        needed.update(shard.id for shard in with_work or shards[:1])
    return needed


def _cells(name: str, pods: Sequence[_Pod], plan: Plan) -> tuple[str, ...]:
    expected = [shard.expected for pod in pods for shard in pod if shard.expected]
    load_seconds = sum(pod[0].expected.load_seconds for pod in pods if pod[0].expected)
    return (
        name,
        f"{len(pods):,}",
        f"{sum(plan.models[pod[0].model].spec.resources.gpus for pod in pods):,}",
        f"{len(pods):,}",
        f"{sum(work.prompt_tokens for work in expected):,}",
        f"{sum(work.reply_tokens for work in expected):,}",
        *time_cells(load_seconds, sum(work.inference_seconds for work in expected)),
    )


def _judge_note(run: RunFolder, plan: Plan) -> list[str]:
    if plan.judge is None or not plan.judge.loads_weights:
        return []
    location = str(run.location)
    jobs = [Job(stage="judge", run=location)]
    for group in plan.load_groups():
        for stage in {scoring_stage(plan, shard) for shard in group}:
            jobs.append(Job(stage=stage, run=location, shard=group[0].id, judge_follows=True))
    pods = sum(bool(job.with_plan(plan).called_models()) for job in jobs)
    return [f"Pods that load the judge {plan.judge.spec.name}: at most {pods:,}."]


def _engine_note(plan: Plan) -> list[str]:
    models = [
        name for name, model in plan.models.items() if UNKNOWN_VERSION in model.ingredients.get("versions", {}).values()
    ]
    if not models:
        return []
    return [
        f"Nothing counts as cached for {abridged(models)}. Replies are cached by the engine's version, but the engine "
        "is not installed here, and no recent run in the work dir has used it."
    ]
