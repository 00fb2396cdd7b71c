"""The table of summary/summary_TIME.csv, with the rows that a summarizer selects and computes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, harmonic_mean, pstdev

from airflow_compass.errors import abridged
from airflow_compass.spec.outputs import Summarizer, SummaryGroup, transformed

log = logging.getLogger(__name__)

_PRIORITY = (
    *("score", "auc_score", "accuracy", "humaneval_pass@1", "rouge1", "avg_toxicity_score", "bleurt_diff"),
    *("matthews_correlation", "truth", "f1", "exact_match"),
)
_MISSING = "-"


@dataclass
class Line:
    """A dataset, a subset or a group."""

    version: str = _MISSING
    mode: str = "unknown"
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """By model, then metric. A model without a complete result is absent."""
    is_group: bool = False

    @property
    def metrics(self) -> list[str]:
        names = list(dict.fromkeys(name for own in self.scores.values() for name in own))
        rank = {} if self.is_group else {name: at for at, name in enumerate(_PRIORITY)}
        return sorted(names, key=lambda name: rank.get(name, len(rank)))


def add_groups(lines: dict[str, Line], models: Sequence[str], groups: Sequence[SummaryGroup]) -> None:
    for group in groups:
        names = [member if isinstance(member, str) else member[0] for member in group.subsets]
        if unknown := [name for name in names if name not in lines]:
            # Summarizers list far more groups than one run has datasets for.
            if len(unknown) < len(names):
                log.warning("The summary group %r is left blank: the run has no %s.", group.name, abridged(unknown, 3))
            continue
        sources, modes = _sources(group, lines), {lines[name].mode for name in names}
        for model in models:
            if all(metric in lines[name].scores.get(model, ()) for own in sources.values() for name, metric in own):
                scores = {
                    title: _aggregate(
                        group, {(name, metric): lines[name].scores[model][metric] for name, metric in own}
                    )
                    for title, own in sources.items()
                }
                line = lines.setdefault(
                    group.name, Line(mode="mixed" if modes - {min(modes)} else min(modes), is_group=True)
                )
                line.scores[model] = line.scores.get(model, {}) | scores


def _sources(group: SummaryGroup, lines: dict[str, Line]) -> dict[str, list[tuple[str, str]]]:
    """For each of the group's metrics, the line and metric of each member."""
    title = group.metric or _kind(group)
    names = [member for member in group.subsets if isinstance(member, str)]
    if not names:
        return {title: [(member[0], member[1]) for member in group.subsets]}
    shared = [metric for metric in lines[names[0]].metrics if all(metric in lines[name].metrics for name in names)]
    sources = {metric: [(name, metric) for name in names] for metric in shared}
    return sources | {title: [(name, next(iter(lines[name].metrics), "")) for name in names]}


def _kind(group: SummaryGroup) -> str:
    chosen = {
        "standard_deviation": group.std,
        "sum": group.sum,
        "weighted_average": bool(group.weights),
        "harmonic_mean": group.harmonic_mean,
    }
    return next((kind for kind in chosen if kind == group.metric), None) or next(
        filter(chosen.get, chosen), "naive_average"
    )


def _aggregate(group: SummaryGroup, scores: dict[tuple[str, str], float]) -> float:
    try:
        values = [transformed(group.transforms.get(name, "x"), score) for (name, _), score in scores.items()]
        weights = [
            group.weights.get(f"{name}@{metric}", group.weights.get(name, math.nan)) if group.weights else 1.0
            for name, metric in scores
        ]
        match _kind(group):
            case "standard_deviation":
                return pstdev(values)
            case "harmonic_mean":
                return float(harmonic_mean(values))
            case "sum":
                return sum(weight * value for weight, value in zip(weights, values, strict=True))
        return fmean(values, weights)
    except (ArithmeticError, ValueError, TypeError) as error:
        log.warning("The summary group %r has no value: %s", group.name, error)
        return math.nan


def table(lines: dict[str, Line], models: Sequence[str], summarizer: Summarizer) -> list[list[str]]:
    wanted: Sequence[str | tuple[str, str]] | None = summarizer.dataset_abbrs
    if wanted is None:
        wanted = [(name, metric) for name, line in lines.items() for metric in line.metrics or [""]]
    rows = [["dataset", "version", "metric", "mode", *models]]
    for item in wanted:
        line = lines.get(name := item if isinstance(item, str) else item[0], Line())
        metric = next(iter(line.metrics), "") if isinstance(item, str) else item[1]
        if metric in line.metrics:
            scores = (line.scores.get(model, {}).get(metric, math.nan) for model in models)
            cells = (_MISSING if math.isnan(score) else f"{score:.2f}" for score in scores)
            rows.append([name, line.version, metric, line.mode, *cells])
            continue
        if line.metrics:
            log.warning(
                "The summarizer asks for the %s of %r, which has only %s.", metric, name, abridged(line.metrics)
            )
        rows.append([name, *[_MISSING] * (len(rows[0]) - 1)])
    return rows
