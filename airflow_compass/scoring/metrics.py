"""Which way each metric runs, and whether its scale has an end."""

from collections.abc import Sequence

from airflow_compass.datasets import Dataset
from airflow_compass.errors import InputError, suggest
from airflow_compass.records import PlannedDataset, Reply
from airflow_compass.scoring import Attempt, open_scorer
from airflow_compass.scoring.function import DEFAULT_METRIC
from airflow_compass.scoring.pooled import UNBOUNDED, without_turn
from airflow_compass.scoring.turns import at_turns
from airflow_compass.stats.repeats import estimators


def is_unbounded(dataset: PlannedDataset, metric: str) -> bool:
    """A user's metric runs from 0 to 100, whatever it is called."""
    return not dataset.metric(metric).bounded


def repeat_metrics(dataset: PlannedDataset) -> list[str]:
    """The metrics that are made from the primary one's repeats."""
    return [f"avg@{dataset.repeats}", *estimators(dataset.repeats, dataset.k)] if dataset.repeats > 1 else []


def higher_is_better(dataset: PlannedDataset, metric: str, primary: str) -> bool | None:
    """None for a key of a user's dict of which the spec says nothing."""
    if metric in dataset.directions:
        return dataset.directions[metric]
    if metric != primary and metric in repeat_metrics(dataset):
        return higher_is_better(dataset, primary, primary)
    if dataset.scorer.turns > 1 and without_turn(metric) != metric:
        return higher_is_better(dataset, without_turn(metric), primary)
    if dataset.scorer.is_users:
        return True if metric == DEFAULT_METRIC and not dataset.directions else None
    return dataset.metric(metric).higher_is_better


def direction_advice(dataset: str, metric: str) -> str:
    entry = f"metrics: {{{metric}: {{higher_is_better: true}}}}"
    return f"Add {entry} to the dataset {dataset!r}, or false if lower is better."


def tried_metrics(dataset: Dataset) -> list[str]:
    """The metrics of a user's scorer, found by giving it a sample's reference as the reply. Empty if that fails."""
    scorer = open_scorer(dataset.scorer.model_copy(update={"turns": 1}))
    sample = at_turns(dataset.samples[0])[-1]
    return list(scorer.score(Attempt(sample, Reply(text=scorer.right_reply(sample) or ""))).values)


def declared_directions(dataset: Dataset, metrics: Sequence[str]) -> dict[str, bool]:
    """The spec's `metrics`, checked against those that the scorer is known to give."""
    where = f"Dataset {dataset.spec.name!r}, metrics"
    directions = {name: given.higher_is_better for name, given in dataset.spec.metrics.items()}
    for name, higher in directions.items():
        if metrics and name not in metrics:
            raise InputError(f"{where}: its scorer gives no metric {name!r}. {suggest(name, metrics)}")
        if higher and name in UNBOUNDED and not dataset.scorer.is_users:
            raise InputError(f"{where}: a lower {name} is always better. Remove it.")
    if directions and dataset.scorer.is_users and dataset.scorer.turns > 1:
        # In a conversation only the first metric is kept, under the default name.
        primary = next(iter(metrics or directions))
        if primary in directions:
            directions[DEFAULT_METRIC] = directions[primary]
    return directions
