"""Showing what a run would do, without asking any model."""

import itertools
import json
import logging

import yaml

from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.cli.forecast import forecast_table
from airflow_compass.errors import InputError
from airflow_compass.opencompass.export.predictions import all_turns, shown_prompt
from airflow_compass.opencompass.export.run_files import takes_turns
from airflow_compass.records import Plan
from airflow_compass.results.reader import RunReader, shards_by_pair
from airflow_compass.spec import Spec
from airflow_compass.stages.infer.forecast import forecast
from airflow_compass.stages.plan.gates import gate_outlook
from airflow_compass.store import Location, RunFolder, WorkDir

log = logging.getLogger(__name__)


def as_yaml(spec: Spec) -> str:
    return yaml.safe_dump(spec.model_dump(mode="json", exclude_defaults=True), sort_keys=False, allow_unicode=True)


def dry_run(trial: RunFolder, plan: Plan, runs: WorkDir, reused: RunFolder | None) -> str:
    """Leaves the resolved spec, in a folder that has no plan and so counts as no run. Returns the table."""
    for shard in plan.shards:
        log.info("Shard %s: %d samples.", shard.label, sum(piece.stop - piece.start for piece in shard.pieces))
    snapshot = runs.new_run().location / "configs/spec.yaml"
    snapshot.write((trial.location / "configs/spec.yaml").read())
    log.info("The resolved spec is in %s", snapshot)
    return "\n\n".join([forecast_table(forecast(trial, plan, reused)), *gate_outlook(plan)])


def dump_messages(trial: RunFolder, plan: Plan, folder: str) -> str:
    for dataset in plan.datasets.values():
        if dataset.method != "gen":
            raise InputError(
                f"--dump-only-message-path needs the method gen, and {dataset.name!r} has {dataset.method}."
            )
    pairs, root = shards_by_pair(plan.shards), Location.of(folder)
    for (model, name), shards in pairs.items():
        as_turns, dataset = takes_turns(plan.models[model]), plan.datasets[name]
        asked = itertools.chain.from_iterable(RunReader(trial, plan).requests(shard) for shard in shards)
        own = [(sample, request) for sample, request in asked if request.name.dataset == name]
        if not dataset.circular:
            own.sort(key=lambda pair: pair[1].name.repeat)
        try:
            with (root / f"{model}/{name}.jsonl").writing() as file:
                for sample, request in own:
                    message = shown_prompt(as_messages(request) if as_turns else as_text(request))
                    message = all_turns(sample, request) if sample.later_turns else message
                    file.write(
                        json.dumps({"message": message, "gold": sample.reference}, ensure_ascii=False).encode() + b"\n"
                    )
        except OSError as error:
            raise InputError(f"Cannot write the prompts to {root}: {error}") from None
    return f"Wrote {len(pairs)} files of prompts to {root}"
