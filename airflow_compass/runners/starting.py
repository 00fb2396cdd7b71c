"""Planning a run outside Airflow: a new one, or one that carries on or builds on an earlier one."""

import contextlib
import logging
import uuid
from collections.abc import Iterator

from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.errors import InputError
from airflow_compass.opencompass.foreign_replies import ORIGIN
from airflow_compass.opencompass.reuse import Adoption
from airflow_compass.records import Plan, PlannedModel
from airflow_compass.spec import ModelSpec, Spec
from airflow_compass.stages.plan import reuse
from airflow_compass.store import RunFolder, WorkDir

log = logging.getLogger(__name__)


@contextlib.contextmanager
def draft_folder(runs: WorkDir) -> Iterator[RunFolder]:
    """A folder to plan in that counts as no run, and is removed again."""
    draft = RunFolder(runs.location / f".draft-{uuid.uuid4().hex}")
    try:
        yield draft
    finally:
        draft.location.remove()


@contextlib.contextmanager
def folder_to_plan_in(runs: WorkDir, reused: RunFolder | None) -> Iterator[RunFolder]:
    """Beside a run of ours it is a draft, since only the plan tells whether this is the same evaluation."""
    if reused is None:
        run = runs.new_run()
        with run.removed_unless_planned():
            yield run
    elif reused.has_plan():
        with draft_folder(runs) as draft:
            yield draft
    else:
        yield reused


def place_draft(
    draft: RunFolder, reused: RunFolder, runs: WorkDir, spec: Spec, *, concludes: bool
) -> tuple[RunFolder, Plan]:
    """The run that does the draft's work: the reused one if it is the same evaluation, and otherwise a new one.

    A decided run is returned as it is, if nothing is left to do and the caller `concludes` by showing its decision.
    """
    plan = draft.plan()
    if reuse.same_evaluation(reused, draft):
        if reuse.may_plan_again(reused, spec):
            return reused, reused.take_plan(draft)
        if concludes and reuse.has_nothing_left(reused, plan):
            log.info("Run %s is already decided, and stays as it is.", reused.name)
            return reused, reused.plan().model_copy(update={"outputs": plan.outputs})
        why = "is already decided"
    else:
        why = "is another evaluation"
    run = runs.new_run()
    log.info("Run %s %s, so it stays as it is. This is the new run %s.", reused.name, why, run.name)
    originals = reused.location / ORIGIN
    with run.removed_unless_planned():
        # Nothing shows which weights answered OpenCompass, so no gate may rest on what was taken from it.
        if not (spec.is_gated and originals.exists()):
            originals.copy_to(run.location / ORIGIN)
            reuse.carry_over(reused, run, plan, needs_revision=reuse.needs_revisions(reused, spec))
        return run, run.take_plan(draft)


def answered_models(spec: Spec, run: RunFolder, adoption: Adoption, access_for: AccessFor) -> dict[str, PlannedModel]:
    """By name, the models whose replies are only scored. Recorded ones are read again, since no cache holds them.

    Raises unless each is the model that the spec names.
    """
    stored = run.plan().models if run.has_plan() else {}
    needs_revision = reuse.needs_revisions(run, spec)
    known = {}
    for model in spec.models:
        if model.backend == "recorded":
            continue
        station_file = None
        if model.name in stored:
            known[model.name] = stored[model.name]
        elif adoption.has_sources:
            datasets = [dataset.name for dataset in spec.datasets]
            known[model.name], station_file = adoption.model_behind(model, datasets)
        else:
            raise InputError(
                f"Run {run.name} has no replies of the model {model.name!r}. Leave out --mode to get them."
            )
        pinned = needs_revision or station_file is not None
        if why := _objection(model, known[model.name], run, spec, access_for, needs_revision=pinned):
            raise _refusal(str(station_file or f"run {run.name}"), model, why)
    return known


def require_same_models(spec: Spec, run: RunFolder, access_for: AccessFor) -> None:
    """Raise if a name stands for another model in the spec than in the run."""
    stored = run.plan_header()[0].models
    for model in spec.models:
        if model.name in stored and (
            why := _objection(model, stored[model.name], run, spec, access_for, needs_revision=False)
        ):
            raise _refusal(f"run {run.name}", model, why)


def _objection(
    model: ModelSpec, stored: PlannedModel, run: RunFolder, spec: Spec, access_for: AccessFor, *, needs_revision: bool
) -> str | None:
    if stored.unavailable:
        return None
    with BackendPool(access_for) as backends:
        now = reuse.resolved_for_scoring(model, stored, backends, run.cache_root(spec.cache_dir))
    return reuse.objection(model, now, stored, needs_revision=needs_revision)


def _refusal(source: str, model: ModelSpec, why: str) -> InputError:
    return InputError(
        f"The replies in {source} do not count for the model {model.name!r}, since {why}. "
        "Leave out --mode to ask the model."
    )
