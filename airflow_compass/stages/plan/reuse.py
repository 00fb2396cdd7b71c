"""Whether earlier work may stand for a spec's. `--reuse`, `--mode`, the station and a cleared plan all ask here.

Two rules hold for all of them. Replies count only for the model that gave them. A run that a gate has decided is a
record, and no later plan is written over it.
"""

import contextlib
from typing import Any

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.errors import CompassError
from airflow_compass.records import Plan, PlannedModel
from airflow_compass.records.decisions import INCOMPLETE_RUN
from airflow_compass.results.reader import RunReader
from airflow_compass.results.usage import as_cached
from airflow_compass.spec import ModelSpec, Spec
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.packs import DamagedError
from airflow_compass.store.run_metadata import RunMetadata

_OF_THE_MACHINE = ("versions", "backend_version")
_NAME_THE_MODEL = ("backend", "model", "adapter", "tokenizer", "base_url", "add")


def is_decided(run: RunFolder) -> bool:
    """Whether a gate has ruled on the run's complete scores."""
    return any(decision.gated and INCOMPLETE_RUN not in decision.reasons for decision in RunMetadata(run).decisions())


def is_finished(run: RunFolder) -> bool:
    if is_decided(run):
        return True
    with contextlib.suppress(DamagedError):
        return run.has_summary() and not run.summary().blocking_shards and not run.plan_header()[0].is_gated
    return False


def needs_revisions(run: RunFolder, spec: Spec) -> bool:
    """Whether the spec may take from the run only the replies of models that are known not to have changed.

    Carrying on an unfinished run makes its first scores, and rescoring without a gate ships nothing.
    """
    return spec.is_gated and is_finished(run)


def may_plan_again(run: RunFolder, spec: Spec) -> bool:
    """Whether a new plan may take the place of the run's own."""
    return not is_decided(run) and not needs_revisions(run, spec)


def objection(given: ModelSpec, now: PlannedModel | None, stored: PlannedModel, *, needs_revision: bool) -> str | None:
    """Why the replies of `stored` cannot count for the spec's model, as a clause. None if they can.

    `now` is that model as it resolves today. Without it, only what the spec says of it can be compared.
    """
    if now:
        keys = stored.ingredients | now.ingredients
        differing = [key for key in keys if stored.ingredients.get(key) != now.ingredients.get(key)]
        is_pinned = now.reuse != "within_run"
    else:
        differing = _written_differences(given, stored.spec)
        is_pinned = bool(given.revision and stored.spec.revision)
    if differing:
        return f"they are those of another model, {stored.source}, which differs in {', '.join(differing)}"
    if needs_revision and not is_pinned:
        return "nothing shows that the same model gave them. Without a revision, anything may stand behind its name"
    return None


def resolved_for_scoring(
    given: ModelSpec, stored: PlannedModel, backends: BackendPool, cache_root: Location
) -> PlannedModel | None:
    """The model as it is now, but as on the machine that asked it. None if its weights or engine are not here."""
    if "backend" not in stored.ingredients:
        return None
    try:
        now = backends.open(_with_dtype_of(stored.spec, given), cache_root).resolve()
    except CompassError:
        return None
    theirs = {key: stored.ingredients[key] for key in _OF_THE_MACHINE if key in stored.ingredients}
    return now.model_copy(update={"ingredients": now.ingredients | theirs})


def _with_dtype_of(stored: ModelSpec, given: ModelSpec) -> ModelSpec:
    """The default dtype depends on whether a machine has a GPU."""
    if given.backend != stored.backend or "dtype" not in stored.options or given.options.get("dtype", "auto") != "auto":
        return given
    return given.model_copy(update={"options": given.options | {"dtype": stored.options["dtype"]}})


def _written_differences(given: ModelSpec, stored: ModelSpec) -> list[str]:
    differing = [key for key in _NAME_THE_MODEL if getattr(given, key) != getattr(stored, key)]
    # Plan fills these in where a spec leaves them out.
    for key in ("revision", "chat"):
        if None not in (getattr(given, key), getattr(stored, key)) and getattr(given, key) != getattr(stored, key):
            differing.append(key)
    if _with_dtype_of(stored, given).options != stored.options:
        differing.append("options")
    return differing


def same_evaluation(run: RunFolder, draft: RunFolder) -> bool:
    """Whether a draft's plan asks and scores just as the run's does. For a finished run, it must also rule alike."""
    try:
        theirs, ours = run.plan(), draft.plan()
    except DamagedError:
        return False
    if _work(theirs) != _work(ours):
        return False
    return not is_finished(run) or _rules(run, theirs) == _rules(draft, ours)


def _work(plan: Plan) -> list[Any]:
    return [
        plan.name,
        plan.seed,
        {name: model.fingerprint for name, model in plan.models.items()},
        {name: (dataset.protocol, dataset.repeats) for name, dataset in plan.datasets.items()},
        {(shard.model, piece.dataset): piece.decoding.digest for shard in plan.shards for piece in shard.pieces},
    ]


def _rules(run: RunFolder, plan: Plan) -> list[Any]:
    return [
        [gate.model_dump(exclude=None if gate.baseline else {"on_inconclusive"}) for gate in plan.gates],
        plan.quality,
        plan.groups,
        plan.allow_failed,
        {name: model.spec.optional for name, model in plan.models.items()},
        {name: (dataset.k, dataset.directions) for name, dataset in plan.datasets.items()},
        RunMetadata(run).dataset_reviews(plan),
    ]


def has_nothing_left(run: RunFolder, plan: Plan) -> bool:
    """Whether doing a decided run's work again could only give the same decision."""
    if any(model.reuse == "within_run" for model in _models_and_judge(plan)):
        return False
    with contextlib.suppress(DamagedError):
        if RunMetadata(run).standing_decision():
            summary = run.summary()
            return summary.complete and not any(row.failed for row in summary.rows)
    return False


def carry_over(earlier: RunFolder, run: RunFolder, plan: Plan, *, needs_revision: bool) -> None:
    """Give a new run the replies that only the earlier run's folder may hold."""
    usable = set()
    for model in _models_and_judge(plan):
        if objection(model.spec, model, model, needs_revision=needs_revision):
            continue
        usable.add(model.spec.name)
        if model.reuse == "within_run":
            folder = f"replies/{model.fingerprint}"
            (earlier.reply_root(model, None) / folder).copy_to(run.reply_root(model, None) / folder)
    # A shard's id is the digest of its model and requests, so these hold even if the cache was pruned.
    stored = RunReader(earlier, plan)
    for shard in plan.shards:
        if shard.model in usable and stored.is_inferred(shard):
            replies = (reply for _, reply in stored.shard_replies(shard))
            run.write_replies(shard, replies, as_cached(stored.require_replies(shard).usage))


def _models_and_judge(plan: Plan) -> list[PlannedModel]:
    return [*plan.models.values(), plan.judge] if plan.judge else list(plan.models.values())
