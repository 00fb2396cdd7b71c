"""Two models side by side on all their datasets, and the samples on which they differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.records.decisions import Comparison
from airflow_compass.results.pairing import NotComparableError, Pairing, Side, pair
from airflow_compass.results.per_question_scores import Question
from airflow_compass.results.samples import sample_lines
from airflow_compass.stages.gate.regression import Case, Judged, RegressionGate, require_directions
from airflow_compass.stats import correct

Line = dict[str, Any]


@dataclass(frozen=True)
class Compared:
    pairing: Pairing
    figures: Comparison


@dataclass(frozen=True)
class Flip:
    gain: float
    baseline: Line
    candidate: Line


def compare_models(
    baseline: Side, candidate: Side, only: str | None = None, *, for_verdicts: bool = False
) -> tuple[list[Compared], dict[str, str]]:
    """The comparisons, and by dataset or group why there is none."""
    pairings, refused = [], {}
    for name in [only] if only else comparable_names(candidate):
        try:
            if for_verdicts:
                require_directions(candidate, name, None)
            pairings.append(pair(baseline, candidate, name))
        except NotComparableError as error:
            refused[name] = str(error)
    both = zip(pairings, correct([pairing.contrast for pairing in pairings]), strict=True)
    return [Compared(pairing, pairing.comparison(corrected)) for pairing, corrected in both], refused


def judge_as_a_gate(candidate: Side, compared: Sequence[Compared], max_drop: float) -> Judged:
    """As one gate on all the datasets, and one on each group, would."""
    gate, cases = RegressionGate(candidate, max_drop, len(compared)), [Case(one.pairing) for one in compared]
    judged = gate.judge([case for case in cases if not case.pairing.group])
    for case in cases:
        if case.pairing.group:
            judged.add(gate.judge([case]))
    return judged


def comparable_names(side: Side) -> list[str]:
    groups = [name for name, members in side.run.plan.groups.items() if members.keys() <= side.decodings.keys()]
    return [*side.decodings, *groups]


def flipped_samples(baseline: Side, candidate: Side, dataset: str, flips: Mapping[Question, float]) -> Iterator[Flip]:
    """Of a question's repeats, each side shows the one that tells most about the flip."""
    if not flips:
        return
    theirs, ours = _lines(baseline, dataset, flips), _lines(candidate, dataset, flips)
    for question, gain in flips.items():
        before, after = (sorted(lines[question], key=lambda line: line["score"] or 0) for lines in (theirs, ours))
        yield Flip(gain, before[-1], after[0]) if gain < 0 else Flip(gain, before[0], after[-1])


def dataset_lines(side: Side, dataset: str) -> Iterator[Line]:
    if dataset in side.shards_by_dataset:
        yield from sample_lines(side.run, side.model, dataset)


def _lines(side: Side, dataset: str, wanted: Mapping[Question, float]) -> dict[Question, list[Line]]:
    lines: dict[Question, list[Line]] = {question: [] for question in wanted}
    for line in dataset_lines(side, dataset):
        if (question := (line["subset"], line["index"])) in lines:
            lines[question].append(line)
    return lines
