"""A whole run without a scheduler, or some of its stages."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.client.stored_models import PoolWithStoredModels
from airflow_compass.opencompass.export.run_files import OpenCompassFiles, export_run
from airflow_compass.opencompass.meta_files import with_meta_files
from airflow_compass.opencompass.reuse import Adoption, is_foreign
from airflow_compass.records import Plan, PlannedModel, Summary
from airflow_compass.records.decisions import GateDecision
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.shard_work import Executor, InProcess, Task
from airflow_compass.runners.starting import answered_models, draft_folder, folder_to_plan_in, place_draft
from airflow_compass.spec import Spec
from airflow_compass.stages.evaluate import scores_last
from airflow_compass.stages.gate import decide_gates
from airflow_compass.stages.infer import infer_from_cache
from airflow_compass.stages.plan import plan_run
from airflow_compass.stages.plan.gates import gate_outlook
from airflow_compass.stages.plan.reuse import is_decided
from airflow_compass.stages.summarize import summarize_run
from airflow_compass.store import RunFolder, WorkDir
from airflow_compass.store.run_metadata import RunMetadata

log = logging.getLogger(__name__)

DEFAULT_WORK_DIR = "outputs/default"
LATEST = "latest"

Mode = Literal["all", "infer", "eval"]


@dataclass(frozen=True)
class Outcome:
    run: RunFolder
    summary: Summary
    decision: GateDecision | None
    """None where the spec has no gates."""


def run_here(spec: Spec, access_for: AccessFor, *, work_dir: str | None = None, reuse: str | None = None) -> Outcome:
    """`reuse` names a run of the work dir to carry on, or is `LATEST`."""
    runs = WorkDir(work_dir or spec.work_dir or DEFAULT_WORK_DIR)
    return conclude(*do_shards(spec, runs, reused_run(runs, reuse), access_for, InProcess()))


def reused_run(runs: WorkDir, reuse: str | None) -> RunFolder | None:
    """It may also be one of OpenCompass's."""
    if not reuse:
        return None
    if reuse != LATEST:
        named = RunFolder(runs.location / reuse)
        return named if named.has_plan() or is_foreign(named) else runs.named(reuse)
    latest = next((run for run in runs.runs() if run.has_plan() or is_foreign(run)), None)
    if latest is None:
        log.warning("%s holds no run to reuse.", runs.location)
    return latest


def do_shards(
    spec: Spec,
    runs: WorkDir,
    reused: RunFolder | None,
    access_for: AccessFor,
    execute: Executor,
    *,
    mode: Mode = "all",
    station: str | None = None,
) -> tuple[RunFolder, Plan]:
    """Plan, and do the stages of `mode`. `station` holds results that need not be made again."""
    spec = with_meta_files(spec)
    with contextlib.ExitStack() as stack:
        with folder_to_plan_in(runs, reused) as run:
            adoption = Adoption(reused or run, station)
            adoption.require_same_models(spec)
            with adoption.keeping_originals():
                known = answered_models(spec, reused or run, adoption, access_for) if mode == "eval" else {}
                backends = stack.enter_context(PoolWithStoredModels(access_for, known))
                plan = plan_run(adoption.fitted(spec), run, backends)
                if reused and reused is not run:
                    run, plan = place_draft(run, reused, runs, spec, concludes=mode != "infer")
                    if is_decided(run):
                        return run, plan
                    adoption = Adoption(run, station)
                adoption.adopt(plan, partly=mode == "eval")
        for outlook in gate_outlook(plan):
            log.info("%s", outlook)
        tasks = list(_tasks(run, plan, mode, known))
        last = [Task(own.shard, ["eval"]) for own in tasks if "eval" in own.stages and scores_last(plan, own.shard)]
        waiting = {task.shard.id for task in last}
        first = [Task(own.shard, own.stages[:-1]) if own.shard.id in waiting else own for own in tasks]
        for batch in filter(None, ([task for task in first if task.stages], last)):
            execute(run, plan, batch, backends)
    return run, plan


def conclude(run: RunFolder, plan: Plan) -> Outcome:
    """Summarize and decide. A run that is decided keeps its decision, and gets only the `outputs` that it lacks."""
    if is_decided(run) and (decision := RunMetadata(run).standing_decision()):
        summary = run.summary()
        if not run.gate():
            run.write_gate(decision)
        if plan.outputs != run.plan_header()[0].outputs or plan.outputs.station:
            export_run(RunReader(run, plan).with_summary(summary))
        return Outcome(run, summary, decision)
    reader = RunReader(run, plan)
    summary = summarize_run(reader, [OpenCompassFiles()])
    return Outcome(run, summary, decide_gates(reader.with_summary(summary)) if plan.is_gated else None)


@contextlib.contextmanager
def trial_plan(spec: Spec, runs: WorkDir, access_for: AccessFor) -> Iterator[tuple[RunFolder, Plan]]:
    """A plan in a folder of its own, which is removed again."""
    with draft_folder(runs) as draft, BackendPool(access_for) as backends:
        yield draft, plan_run(with_meta_files(spec), draft, backends)


def _tasks(run: RunFolder, plan: Plan, mode: Mode, known: dict[str, PlannedModel]) -> Iterator[Task]:
    for shard in plan.shards:
        if shard.model not in known:
            yield Task(shard, ["infer"] if mode == "infer" else ["infer", "eval"])
        elif infer_from_cache(run, plan, shard) or RunReader(run, plan).inference(shard):
            yield Task(shard, ["eval"])
        else:
            run.write_problem(shard, "It has no replies to these prompts and settings. Leave out --mode to get them.")
