"""Printing a comparison of two models, as text or as JSON."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.cli.exit_status import GATE_FAILED, INCOMPLETE
from airflow_compass.errors import InputError, suggest
from airflow_compass.records import FORMAT
from airflow_compass.records.decisions import Comparison, GateCheck
from airflow_compass.report.comparison import FlippedSample, comparison_text
from airflow_compass.report.gate_rules import Hold, explain_holds
from airflow_compass.report.wording import ruling_lines, setting_lines
from airflow_compass.results.compare import comparable_names, compare_models, flipped_samples
from airflow_compass.results.pairing import PairedScores, Side
from airflow_compass.stages.gate.regression import check_like_a_gate


@dataclass(frozen=True)
class _GatePreview:
    """What a gate with the given `--max-drop` would decide."""

    checks: dict[str, GateCheck]
    holds: list[Hold]
    outcome: str

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(hold.reason for hold in self.holds))


def print_comparison(
    baseline: Side,
    candidate: Side,
    *,
    dataset: str | None,
    max_drop: float | None,
    max_flips: int | None,
    as_json: bool,
) -> int:
    """Compare two models, print the result, and return the exit status.

    Args:
        baseline: The model to compare with.
        candidate: The model in question.
        dataset: The one dataset or group to compare on. None stands for all.
        max_drop: If given, a gate's verdicts are printed too.
        max_flips: How many samples to show of those that got worse, and of those that got better. None shows all.
        as_json: Whether to print one JSON object in place of tables.
    """
    names = comparable_names(candidate)
    if dataset and dataset not in names:
        raise InputError(f"{candidate} has no dataset {dataset!r}. {suggest(dataset, names)}")
    results, not_compared = compare_models(baseline, candidate, dataset, for_verdicts=max_drop is not None)
    comparisons = [result.figures for result in results]
    flips = {result.pairing.dataset: _first_flips(candidate, result.pairing, max_flips) for result in results}
    gate = None
    if max_drop is not None:
        verdicts = check_like_a_gate(candidate, [result.pairing for result in results], max_drop)
        gate = _GatePreview(
            checks={check.dataset: check for check in verdicts.checks},
            holds=verdicts.holds,
            outcome="held" if verdicts.holds or not_compared else "goes on",
        )

    if as_json:
        print(json.dumps(_as_json(candidate, comparisons, flips, gate) | {"not_compared": not_compared}))
    elif comparisons:
        print(f"{candidate} against {baseline}\n\n{_as_text(comparisons, flips, gate)}")
    for name, reason in not_compared.items():
        print(f"compass: {name} is not compared: {reason}.", file=sys.stderr)
    if not_compared:
        return INCOMPLETE
    return GATE_FAILED if gate and gate.holds else 0


def _first_flips(candidate: Side, pairing: PairedScores, limit: int | None) -> list[FlippedSample]:
    """Return the first samples that got worse, and then the first that got better."""
    worse = [(question, gain) for question, gain in pairing.flips.items() if gain < 0]
    better = [(question, gain) for question, gain in pairing.flips.items() if gain > 0]
    gains = dict(worse[:limit] + better[:limit])
    return [vars(flip) for flip in flipped_samples(pairing.baseline, candidate, pairing.dataset, gains)]


def _as_json(
    candidate: Side,
    comparisons: Sequence[Comparison],
    flips: Mapping[str, Sequence[FlippedSample]],
    gate: _GatePreview | None,
) -> dict[str, Any]:
    entries = []
    for comparison in comparisons:
        entry = comparison.model_dump() | {"flips": flips[comparison.dataset]}
        if gate:
            entry |= gate.checks[comparison.dataset].model_dump(include={"verdict", "samples_to_decide", "differences"})
        entries.append(entry)
    document = {"format": FORMAT, "candidate": candidate.reference.model_dump(), "comparisons": entries}
    if gate:
        rulings = [ruling.model_dump() for ruling in explain_holds(gate.holds)]
        document |= {"outcome": gate.outcome, "reasons": gate.reasons, "rulings": rulings}
    return document


def _as_text(
    comparisons: Sequence[Comparison], flips: Mapping[str, Sequence[FlippedSample]], gate: _GatePreview | None
) -> str:
    lines = [comparison_text(comparisons, flips, gate.checks if gate else {})]
    if gate:
        lines += ["", f"Under a gate: {gate.outcome}"]
        lines += [f"  {line}" for line in gate.reasons + setting_lines(gate.checks.values())]
        lines += ruling_lines(explain_holds(gate.holds))
    return "\n".join(lines)
