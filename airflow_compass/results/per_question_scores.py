"""Each question's share in a score: values whose mean is the score, and which a paired test can compare."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from statistics import fmean

from airflow_compass.records import PlannedDataset, ScoreRow, Verdict
from airflow_compass.scoring.pooled import pooled_value
from airflow_compass.stats.repeats import estimators

Question = tuple[str | None, int]
"""Subset and index. Equal protocols hold the same content at each of these."""
Answers = Mapping[Question, Sequence[Verdict]]
"""A question's repeats stay together, since they are not independent."""


def is_pooled(answers: Answers, metric: str) -> bool:
    return any(metric in verdict.counts for repeats in answers.values() for verdict in repeats)


def earned(answers: Answers, row: ScoreRow, dataset: PlannedDataset, *, if_failed: int) -> dict[Question, float]:
    """What each question's replies earned, from 0 to 1."""
    scored = next((verdict.scores for repeats in answers.values() for verdict in repeats if verdict.scores), {})
    if row.metric not in scored and (estimate := estimators(row.repeats, dataset.k).get(row.metric)):
        right = ("correct", "failed") if if_failed else ("correct",)
        return {key: estimate(row.repeats, sum(one.status in right for one in own)) for key, own in answers.items()}
    metric = row.metric if row.metric in scored else next(iter(scored), "")
    return {
        question: fmean(if_failed if one.status == "failed" else one.scores.get(metric, 0.0) for one in repeats)
        for question, repeats in answers.items()
    }


def pseudo_values(answers: Answers, metric: str, dataset: PlannedDataset) -> dict[Question, float] | None:
    """The jackknife's, for a metric of sums such as BLEU, in hundreds of points. None if a sample failed."""
    if any(one.status == "failed" or metric not in one.counts for repeats in answers.values() for one in repeats):
        return None
    values: dict[Question, float] = {}
    for _, part in groupby(answers, key=lambda question: question[0] if dataset.average == "subsets" else None):
        counts = {question: _summed([one.counts[metric] for one in answers[question]]) for question in part}
        totals, others = _summed(list(counts.values())), len(counts) - 1
        without = {
            question: pooled_value(metric, [a - b for a, b in zip(totals, own, strict=True)]) if others else 0.0
            for question, own in counts.items()
        }
        score, centre = pooled_value(metric, totals), fmean(without.values())
        values |= {question: (score + others * (centre - value)) / 100 for question, value in without.items()}
    return values


def _summed(counts: Sequence[Sequence[float]]) -> list[float]:
    return [math.fsum(column) for column in zip(*counts, strict=True)]
