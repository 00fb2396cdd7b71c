"""Checks a catalog entry: its data must load, and its own references must get full marks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_compass.datasets.dataset import Dataset
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.loading import load_dataset
from airflow_compass.datasets.trial import FULL_MARKS, describe_miss, right_attempt, sample_label
from airflow_compass.errors import UnavailableError
from airflow_compass.records import Judgment, Reply, Sample
from airflow_compass.scoring import Attempt, Score, open_scorer
from airflow_compass.scoring.base import Query
from airflow_compass.spec import DatasetSpec

_REFUSAL = "I cannot answer that."


@dataclass(frozen=True)
class EntryCheck:
    """What `check_entry` found."""

    samples: int
    with_references: int
    """The number of samples whose reference could be tried as a reply."""
    excused: list[str]
    """The samples that the entry knows to have a faulty reference."""
    problems: list[str]
    """The other samples whose reference does not get full marks."""


def check_entry(entry: Entry, *, sample: bool = False, limit: int | None = None) -> EntryCheck:
    """Load an entry under each of its methods, and score its references as if a model had given them.

    Args:
        entry: The entry.
        sample: Take only the real rows on which the entry was checked, where those are not the complete data.
        limit: Take only so many rows from the start of each subset.
    """
    subsets = list(entry.sample_subsets) if sample and entry.sample_subsets else None
    if sample and entry.sample_rows:
        entry = replace(
            entry, rows=entry.sample_rows, size=None, examples=entry.sample_rows if entry.examples else None
        )
    # ppl asks the prompts of loglikelihood, so it is checked only where it is the one method.
    methods = [method for method in entry.methods if method != "ppl"] or entry.methods
    checks = []
    for method in methods:
        spec = DatasetSpec(name=entry.name, subsets=subsets, first=limit, method=method)
        checks.append(_check_dataset(entry, load_dataset(spec, seed=0, entry=entry)))
    widest = max(checks, key=lambda check: check.with_references)
    return replace(widest, problems=[problem for check in checks for problem in check.problems])


def _check_dataset(entry: Entry, dataset: Dataset) -> EntryCheck:
    scorer = open_scorer(dataset.scorer)
    scorer.require_tools(dataset.samples)
    scorer.consult(_rejecting_judge)
    attempts = [attempt for sample in dataset.samples if (attempt := right_attempt(scorer, sample, dataset.method))]
    excused, problems = [], []
    for attempt, score in zip(attempts, scorer.score_all(attempts), strict=True):
        _raise_if_failed(score)
        if score.primary >= FULL_MARKS:
            continue
        name = sample_label(attempt.sample)
        if name in entry.faulty:
            excused.append(f"{name}: {entry.faulty[name]}")
        else:
            problems.append(f"{name}: {describe_miss(attempt.sample, score)}")
    if dataset.method == "gen" and not attempts:
        # With no reference to try, at least a refusal must be scored without a failure.
        for score in scorer.score_all([Attempt(sample, _refusal(sample)) for sample in dataset.samples]):
            _raise_if_failed(score)
    return EntryCheck(samples=len(dataset.samples), with_references=len(attempts), excused=excused, problems=problems)


def _refusal(sample: Sample) -> Reply:
    return Reply(text=_REFUSAL, earlier=[Reply(text=_REFUSAL) for _ in sample.later_turns])


def _rejecting_judge(queries: Sequence[Query]) -> list[Judgment]:
    """Reject every reply without asking a model. That shows that the judge's prompts can be made."""
    return [Judgment(key="", verdict=query.read("Grade: B") or query.read("Rating: 1")) for query in queries]


def _raise_if_failed(score: Score) -> None:
    if score.error is not None:
        raise UnavailableError(score.error)
