"""Compare two models sample by sample: the paired differences, and the samples that flipped."""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from airflow_compass.cli.commands import RUN_HELP

if TYPE_CHECKING:
    from airflow_compass.results.compare import Compared
    from airflow_compass.results.pairing import Side

_FLIPS_SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add("baseline", metavar="BASELINE", help="the model to compare with")
    add("candidate", metavar="CANDIDATE", help="the model in question")
    add("--baseline-run", metavar="RUN", help="take BASELINE from this run: its name, folder or URL")
    add("--dataset", help="only this dataset or group")
    add("--max-drop", type=float, metavar="POINTS", help="also give a gate's verdict on each difference")
    add("--flips", type=int, metavar="N", help=f"samples to show each way (default: {_FLIPS_SHOWN}; in JSON, all)")
    add("--json", action="store_true", help="print one JSON object, with the whole prompts and replies")


def main(arguments: Namespace) -> int:
    from airflow_compass.cli import GATE_FAILED, INCOMPLETE
    from airflow_compass.errors import InputError, suggest
    from airflow_compass.records import FORMAT
    from airflow_compass.report.comparison import comparison_text
    from airflow_compass.report.rulings import rulings_of
    from airflow_compass.report.wording import ruling_lines, setting_lines
    from airflow_compass.results.baselines import model_of, pinned
    from airflow_compass.results.compare import comparable_names, compare_models, judge_as_a_gate
    from airflow_compass.results.reader import RunReader
    from airflow_compass.store import find_run

    for flag in ("flips", "max_drop"):
        if not (getattr(arguments, flag) or 0) >= 0:
            raise InputError(f"--{flag.replace('_', '-')} must be 0 or more.")
    run = RunReader(find_run(arguments.run))
    candidate = model_of(run, arguments.candidate)
    if arguments.baseline_run:
        baseline = pinned(arguments.baseline_run, arguments.baseline, run.folder)
    else:
        baseline = model_of(run, arguments.baseline)
    if arguments.dataset and arguments.dataset not in (names := comparable_names(candidate)):
        raise InputError(f"{candidate} has no dataset {arguments.dataset!r}. {suggest(arguments.dataset, names)}")

    gating = arguments.max_drop is not None
    compared, refused = compare_models(baseline, candidate, arguments.dataset, for_verdicts=gating)
    most = _FLIPS_SHOWN if arguments.flips is None and not arguments.json else arguments.flips
    entries = [_entry(baseline, candidate, one, most) for one in compared]
    result = {"format": FORMAT, "candidate": candidate.reference.model_dump(), "comparisons": entries}
    holds, closing_lines = [], []
    if gating:
        judged = judge_as_a_gate(candidate, compared, arguments.max_drop)
        checks, holds = {check.dataset: check for check in judged.checks}, judged.holds
        for entry in entries:
            entry.update(checks[entry["dataset"]].model_dump(include={"verdict", "samples_to_decide", "differences"}))
        outcome = "held" if holds or refused else "goes on"
        reasons, rulings = list(dict.fromkeys(hold.reason for hold in holds)), rulings_of(holds)
        result |= {"outcome": outcome, "reasons": reasons, "rulings": [ruling.model_dump() for ruling in rulings]}
        details = [f"  {line}" for line in (*reasons, *setting_lines(judged.checks))]
        closing_lines = ["", f"Under a gate: {outcome}", *details, *ruling_lines(rulings)]
    if arguments.json:
        print(json.dumps(result | {"not_compared": refused}))
    elif compared:
        table = comparison_text([one.figures for one in compared], entries)
        print(f"{candidate} against {baseline}", "", table, *closing_lines, sep="\n")
    for name, reason in refused.items():
        print(f"compass: {name} is not compared: {reason}.", file=sys.stderr)
    if refused:
        return INCOMPLETE
    return GATE_FAILED if holds else 0


def _entry(baseline: "Side", candidate: "Side", compared: "Compared", most: int | None) -> dict[str, Any]:
    from airflow_compass.results.compare import flipped_samples

    flips = compared.pairing.flips.items()
    chosen = [flip for flip in flips if flip[1] < 0][:most] + [flip for flip in flips if flip[1] > 0][:most]
    samples = flipped_samples(baseline, candidate, compared.pairing.dataset, dict(chosen))
    return compared.figures.model_dump() | {"flips": [vars(flip) for flip in samples]}
