"""Doing what the flags ask for."""

import contextlib
import logging
import sys
from argparse import Namespace

from airflow_compass.cli import INCOMPLETE
from airflow_compass.cli.outcome import show
from airflow_compass.cli.run import previews
from airflow_compass.cli.run.experiment import Chosen, choose, names_nothing, outputs_for
from airflow_compass.cli.run.flags import CUSTOM_DATASET, HUGGING_FACE, SLURM, warn_unused
from airflow_compass.cli.run.lark import Lark
from airflow_compass.cli.run.workers import Workers
from airflow_compass.errors import InputError, abridged
from airflow_compass.hooks import access_for
from airflow_compass.opencompass.export.run_files import export_pairs
from airflow_compass.opencompass.export.summary_files import latest_table
from airflow_compass.records import Plan, Shard
from airflow_compass.report import score_table
from airflow_compass.report.wording import verdict_text
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.local import DEFAULT_WORK_DIR, Mode, conclude, do_shards, reused_run, trial_plan
from airflow_compass.runners.starting import require_same_models
from airflow_compass.spec import Spec
from airflow_compass.spec.outputs import Outputs, Summarizer
from airflow_compass.stages.plan.reuse import needs_revisions
from airflow_compass.store import RunFolder, WorkDir

log = logging.getLogger(__name__)

_OF_SCORES = ("dump_eval_details", "dump_extract_rate", "analysis_repeat", "summarizer", "station_overwrite")
_OF_WORKERS = ("max_num_workers", "max_workers_per_gpu", "slurm", "dlc", *SLURM, "aliyun_cfg", "retry")


def run(arguments: Namespace) -> int:
    mode = arguments.mode
    if mode in ("eval", "viz") and not (arguments.reuse or arguments.read_from_station):
        raise InputError(f"--mode {mode} works on replies that exist. Add -r (--reuse) or --read-from-station.")
    only_summary = mode == "viz" and not (
        arguments.read_from_station or arguments.dry_run or arguments.dump_only_message_path
    )
    with _quietly():
        chosen = None if only_summary and names_nothing(arguments) else choose(arguments)
    runs = WorkDir(arguments.work_dir or (chosen and chosen.spec.work_dir) or DEFAULT_WORK_DIR)
    reused = reused_run(runs, arguments.reuse)
    if mode in ("eval", "viz") and not (reused or arguments.read_from_station):
        raise InputError(f"--mode {mode} needs an earlier run. Name the work dir that holds it with -w.")
    lark = Lark(wanted=arguments.lark, url=chosen.lark_url if chosen else None)
    # Where a gate is in play, CONFIG's decides, on CONFIG's own models and data. That takes a plan.
    if only_summary and reused and reused.has_plan() and not (chosen and _has_a_gate(chosen.spec, reused)):
        return _summarize_again(arguments, reused, chosen, lark)
    if chosen is None:
        raise InputError("This is a run of OpenCompass's. Give the config that made it, or use compass import.")
    return _run_stages(arguments, chosen, runs, reused, lark)


def _has_a_gate(spec: Spec, run: RunFolder) -> bool:
    return spec.is_gated or run.plan_header()[0].is_gated


def _run_stages(arguments: Namespace, chosen: Chosen, runs: WorkDir, reused: RunFolder | None, lark: Lark) -> int:
    mode: Mode = "eval" if arguments.mode == "viz" else arguments.mode
    workers, outputs = Workers(arguments, chosen.runner), outputs_for(arguments, chosen.spec.outputs)
    if mode == "eval" and reused and reused.has_plan():
        outputs = _as_predicted(outputs, reused.plan().outputs)
    spec, execute = workers.cut(chosen.spec.model_copy(update={"outputs": outputs})), workers.executor()
    if arguments.config_verbose:
        print(previews.as_yaml(spec), flush=True)
    if arguments.dry_run or arguments.dump_only_message_path:
        return _preview(arguments, spec, runs, reused)
    if mode == "infer":
        warn_unused(arguments, _OF_SCORES, "with --mode infer")
    lark.say(f"{spec.name}: evaluating {abridged(model.name for model in spec.models)} in {runs.location}")
    station = outputs.station if arguments.read_from_station else None
    with _quietly():
        try:
            folder, plan = do_shards(spec, runs, reused, access_for, execute, mode=mode, station=station)
        except BaseException as error:
            lark.say(f"{spec.name}: the run has stopped ({type(error).__name__}).")
            raise
    if mode != "eval":
        lark.stage_ended("infer", plan.shards, lambda shard: _is_inferred(folder, shard))
    if mode == "infer":
        return _show_inferred(folder, plan)
    lark.stage_ended("eval", plan.shards, lambda shard: _is_scored(folder, shard))
    return _conclude(folder, plan, lark)


def _preview(arguments: Namespace, spec: Spec, runs: WorkDir, reused: RunFolder | None) -> int:
    with _quietly(), trial_plan(spec, runs, access_for) as (trial, plan):
        if arguments.dry_run:
            warn_unused(arguments, ["dump_only_message_path"], "with --dry-run")
            text = previews.dry_run(trial, plan, runs, None if reused and needs_revisions(reused, spec) else reused)
        else:
            text = previews.dump_messages(trial, plan, arguments.dump_only_message_path)
    print(text)
    return 0


def _summarize_again(arguments: Namespace, folder: RunFolder, chosen: Chosen | None, lark: Lark) -> int:
    warn_unused(arguments, _OF_WORKERS, "with --mode viz")
    plan = folder.plan()
    if chosen is None:
        warn_unused(arguments, (*HUGGING_FACE, *CUSTOM_DATASET, "accelerator", "dataset_num_runs"), "on a stored run")
    else:
        with _quietly():
            require_same_models(chosen.spec, folder, access_for)
        names = {own.name for own in chosen.spec.models} | {own.name for own in chosen.spec.datasets}
        if differing := names ^ {*plan.models, *plan.datasets}:
            log.warning(
                "Run %s is summarized as it was run, which differs in %s.", folder.name, abridged(sorted(differing))
            )
    # A station that was once named is written to again only if it is named again.
    given = (
        chosen.spec.outputs if chosen else plan.outputs.model_copy(update={"station": None, "station_overwrite": False})
    )
    outputs = _as_predicted(outputs_for(arguments, given), plan.outputs)
    if arguments.config_verbose:
        print((folder.location / "configs/spec.yaml").read().decode(), flush=True)
    return _conclude(folder, plan.model_copy(update={"outputs": outputs}), lark)


def _as_predicted(outputs: Outputs, earlier: Outputs) -> Outputs:
    """Later stages leave the predictions in the form that inference gave them."""
    return outputs.model_copy(update={"parts": earlier.parts, "lengths": outputs.lengths or earlier.lengths})


def _conclude(folder: RunFolder, plan: Plan, lark: Lark) -> int:
    with _quietly():
        outcome = conclude(folder, plan)
    verdict = f"\n{verdict_text(outcome.decision)}" if outcome.decision else ""
    lark.say(f"{score_table(outcome.summary)}{verdict}\nThe summary is in {folder.location}/summary")
    if plan.outputs.summarizer != Summarizer():
        print(f"{latest_table(folder.location)}\n")
    return show(folder)


def _show_inferred(folder: RunFolder, plan: Plan) -> int:
    export_pairs(RunReader(folder, plan), {})
    lacking = [shard for shard in plan.shards if not _is_inferred(folder, shard)]
    print(f"{len(plan.shards) - len(lacking)} of {len(plan.shards)} shards are inferred.\n\nResults: {folder.location}")
    for shard in lacking:
        print(f"  {shard.label}: {folder.problem(shard) or 'It has no replies.'}", file=sys.stderr)
    return INCOMPLETE if any(not plan.models[shard.model].spec.optional for shard in lacking) else 0


def _is_inferred(folder: RunFolder, shard: Shard) -> bool:
    return folder.is_inferred(shard) or bool(RunReader(folder).inference(shard) and not folder.problem(shard))


def _is_scored(folder: RunFolder, shard: Shard) -> bool:
    run = RunReader(folder)
    return run.is_scored(shard) and not (any(own.error for own in run.shard_verdicts(shard)) and folder.problem(shard))


def _quietly() -> contextlib.AbstractContextManager[object]:
    """Airflow, configs and users' scorers print, and stdout is for the table."""
    return contextlib.redirect_stdout(sys.stderr)
