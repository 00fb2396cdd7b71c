"""Comparing two models on all their datasets, and listing the samples on which they differ."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from airflow_compass.records.decisions import Comparison
from airflow_compass.results.pairing import NotComparableError, PairedScores, Side, pair, require_directions
from airflow_compass.results.per_question_scores import Question
from airflow_compass.results.samples import sample_lines

SampleLine = dict[str, Any]
"""One line of `compass samples`."""


@dataclass(frozen=True)
class Compared:
    """Two models' scores on one dataset or group, and the corrected figures of their difference."""

    pairing: PairedScores
    figures: Comparison


@dataclass(frozen=True)
class Flip:
    """A question on which two models differ, with a reply of each."""

    gain: float
    baseline: SampleLine
    candidate: SampleLine


def compare_models(
    baseline: Side, candidate: Side, only: str | None = None, *, for_verdicts: bool = False
) -> tuple[list[Compared], dict[str, str]]:
    """Compare two models on each dataset and group, and correct the comparisons as one family.

    Args:
        baseline: The model to compare with.
        candidate: The model in question.
        only: The one dataset or group to compare on. The default is all of the candidate's.
        for_verdicts: Whether to refuse a metric whose direction is unknown, as a gate would.

    Returns:
        The comparisons, and the reason for each dataset or group that has none.
    """
    names = [only] if only else comparable_names(candidate)
    pairings = []
    refusals = {}
    for name in names:
        try:
            if for_verdicts:
                require_directions(candidate, name, metric=None)
            pairings.append(pair(baseline, candidate, name))
        except NotComparableError as error:
            refusals[name] = str(error)
    return [Compared(pairing, pairing.comparison(family=len(pairings))) for pairing in pairings], refusals


def comparable_names(side: Side) -> list[str]:
    """Return the names of the model's datasets, and of the groups that consist only of those."""
    datasets = set(side.datasets)
    groups = [name for name, members in side.run.plan.groups.items() if members.keys() <= datasets]
    return [*side.datasets, *groups]


def flipped_samples(baseline: Side, candidate: Side, dataset: str, flips: Mapping[Question, float]) -> Iterator[Flip]:
    """Yield both models' replies to each question in `flips`.

    Where a question has repeats, the better model's best reply is set against the other's worst.
    """
    if not flips:
        return
    baseline_lines = _lines_by_question(baseline, dataset, flips)
    candidate_lines = _lines_by_question(candidate, dataset, flips)
    for question, gain in flips.items():
        baseline_repeats = sorted(baseline_lines[question], key=_score_of)
        candidate_repeats = sorted(candidate_lines[question], key=_score_of)
        if gain < 0:
            yield Flip(gain, baseline=baseline_repeats[-1], candidate=candidate_repeats[0])
        else:
            yield Flip(gain, baseline=baseline_repeats[0], candidate=candidate_repeats[-1])


def dataset_lines(side: Side, dataset: str) -> Iterator[SampleLine]:
    """Yield the model's samples of a dataset, or nothing if it was not evaluated on it."""
    if dataset in side.datasets:
        yield from sample_lines(side.run_for(dataset), side.model, dataset)


def _lines_by_question(side: Side, dataset: str, questions: Collection[Question]) -> dict[Question, list[SampleLine]]:
    lines = defaultdict(list)
    for line in dataset_lines(side, dataset):
        question = (line["subset"], line["index"])
        if question in questions:
            lines[question].append(line)
    return lines


def _score_of(line: SampleLine) -> float:
    """Return a line's score. A failed sample has none, and ranks with the wrong ones."""
    return float(line["score"] or 0)
