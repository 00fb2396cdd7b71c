"""Proving an entry: its data loads, and its own references get full marks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.loading import Dataset, load_dataset
from airflow_compass.errors import UnavailableError
from airflow_compass.records import LETTERS, Judgment, Option, Reply, Sample
from airflow_compass.scoring import Attempt, Score, open_scorer
from airflow_compass.scoring.base import Query
from airflow_compass.spec import DatasetSpec

_NO_ANSWER = "I cannot answer that."


@dataclass(frozen=True)
class Proof:
    samples: int
    with_references: int
    excused: list[str]
    """The samples that the entry knows to have a faulty reference."""
    problems: list[str]


def check_entry(entry: Entry, *, sample: bool = False, limit: int | None = None) -> Proof:
    """`sample` takes the real rows on which the entry was checked, where those are not the complete data.

    `limit` takes only the first rows of each subset.
    """
    subsets = list(entry.sample_subsets) if sample else []
    if sample and entry.sample_rows:
        entry = replace(entry, rows=entry.sample_rows, size=None, examples=entry.examples and entry.sample_rows)
    proofs = []
    for method in [own for own in entry.methods if own != "ppl"] or entry.methods:
        spec = DatasetSpec(name=entry.name, subsets=subsets or None, first=limit, method=method)
        proofs.append(_prove(entry, load_dataset(spec, 0, entry)))
    fullest = max(proofs, key=lambda proof: proof.with_references)
    return replace(fullest, problems=[problem for proof in proofs for problem in proof.problems])


def _prove(entry: Entry, dataset: Dataset) -> Proof:
    scorer = open_scorer(dataset.scorer)
    scorer.require_tools(dataset.samples)
    scorer.consult(_rejecting_judge)
    if dataset.method == "gen":
        texts = [scorer.right_reply(sample) for sample in dataset.samples]
        attempts = [Attempt(own, Reply(text=text)) for own, text in zip(dataset.samples, texts, strict=True) if text]
    else:
        attempts = [Attempt(own, _certain(own)) for own in dataset.samples if own.reference is not None]
    excused, problems = [], []
    for attempt, score in zip(attempts, scorer.score_all(attempts), strict=True):
        if _earned(score) < 1 - 1e-9:
            if (name := _name(attempt.sample)) in entry.faulty:
                excused.append(f"{name}: {entry.faulty[name]}")
            else:
                why = score.note or f"read as {score.extracted!r:.80}"
                problems.append(
                    f"{name}: its reference {attempt.sample.reference!r:.80} scores {_earned(score):.0%} ({why})"
                )
    if dataset.method == "gen" and not attempts:
        # With no reference to try, at least a refusal must be scored without a failure.
        refusal = Reply(text=_NO_ANSWER)
        refusals = [refusal.model_copy(update={"earlier": [refusal] * len(own.later_turns)}) for own in dataset.samples]
        for score in scorer.score_all(list(map(Attempt, dataset.samples, refusals))):
            _earned(score)
    return Proof(len(dataset.samples), len(attempts), excused, problems)


def _rejecting_judge(queries: Sequence[Query]) -> list[Judgment]:
    """No model is asked. This shows that the judge's prompts can be made, and earns a reference nothing."""
    return [Judgment(key="", verdict=query.read("Grade: B") or query.read("Rating: 1")) for query in queries]


def _earned(score: Score) -> float:
    if score.error is not None:
        raise UnavailableError(score.error)
    return next(iter(score.values.values()), 0.0)


def _certain(sample: Sample) -> Reply:
    right = LETTERS.index(sample.reference) if sample.choices else 0
    return Reply(
        options=[
            Option(text=text, logprob=0.0 if at == right else -1.0, tokens=1, greedy=at == right)
            for at, text in enumerate(sample.continuations)
        ]
    )


def _name(sample: Sample) -> str:
    return f"{sample.subset or ''} #{sample.index}".strip()
