"""Applying a summarizer: computing its groups, and selecting the rows of the summary table."""

import logging
import math
from collections.abc import Mapping, Sequence
from statistics import fmean, harmonic_mean, pstdev

from airflow_compass.errors import abridged
from airflow_compass.opencompass.export.summary_lines import MISSING, SummaryLine, common_mode
from airflow_compass.spec.outputs import Summarizer, SummaryGroup, apply_transform

log = logging.getLogger(__name__)

LEADING_COLUMNS = ("dataset", "version", "metric", "mode")
"""The table's columns before those of the models."""

_Member = tuple[str, str]
"""The name of a line, and one of its metrics."""


def add_summary_groups(lines: dict[str, SummaryLine], models: Sequence[str], groups: Sequence[SummaryGroup]) -> None:
    """Add a line for each group, with a score for each model that has all of its members."""
    for group in groups:
        names = [member if isinstance(member, str) else member[0] for member in group.subsets]
        if unknown := [name for name in names if name not in lines]:
            # Summarizers list far more groups than one run has datasets for.
            if len(unknown) < len(names):
                log.warning("The summary group %r is left blank: the run has no %s.", group.name, abridged(unknown, 3))
            continue
        members_by_metric = _members_by_metric(group, lines)
        all_members = {member for members in members_by_metric.values() for member in members}
        mode = common_mode({lines[name].mode for name in names})
        for model in models:
            if any(metric not in lines[name].scores.get(model, {}) for name, metric in all_members):
                continue
            group_scores = {}
            for group_metric, members in members_by_metric.items():
                member_scores = {(name, metric): lines[name].scores[model][metric] for name, metric in members}
                group_scores[group_metric] = _aggregate(group, member_scores)
            line = lines.setdefault(group.name, SummaryLine(mode=mode, is_group=True))
            line.scores[model] = line.scores.get(model, {}) | group_scores


def _members_by_metric(group: SummaryGroup, lines: Mapping[str, SummaryLine]) -> dict[str, list[_Member]]:
    """Return what each of the group's metrics is computed from.

    Members that are only names give the group each metric that they share, and an aggregate of their first metrics.
    """
    aggregate_name = group.metric or _aggregation(group)
    names = [member for member in group.subsets if isinstance(member, str)]
    if not names:
        return {aggregate_name: [(member[0], member[1]) for member in group.subsets]}
    members = {}
    for metric in lines[names[0]].metrics:
        if all(metric in lines[name].metrics for name in names):
            members[metric] = [(name, metric) for name in names]
    members[aggregate_name] = [(name, _first_metric(lines[name])) for name in names]
    return members


def _first_metric(line: SummaryLine) -> str:
    return next(iter(line.metrics), "")


def _aggregation(group: SummaryGroup) -> str:
    """Return how the group combines its members. Its `metric` decides first, and then its flags."""
    flags = {
        "standard_deviation": group.std,
        "sum": group.sum,
        "weighted_average": bool(group.weights),
        "harmonic_mean": group.harmonic_mean,
    }
    if group.metric is not None and group.metric in flags:
        return group.metric
    return next((aggregation for aggregation, is_set in flags.items() if is_set), "naive_average")


def _aggregate(group: SummaryGroup, scores: Mapping[_Member, float]) -> float:
    try:
        values = [apply_transform(group.transforms.get(name, "x"), score) for (name, _), score in scores.items()]
        weights = [_weight(group, name, metric) for name, metric in scores]
        match _aggregation(group):
            case "standard_deviation":
                return pstdev(values)
            case "harmonic_mean":
                return float(harmonic_mean(values))
            case "sum":
                return sum(weight * value for weight, value in zip(weights, values, strict=True))
            case _:
                return fmean(values, weights)
    except (ArithmeticError, ValueError, TypeError) as error:
        log.warning("The summary group %r has no value: %s", group.name, error)
        return math.nan


def _weight(group: SummaryGroup, name: str, metric: str) -> float:
    if not group.weights:
        return 1.0
    return group.weights.get(f"{name}@{metric}", group.weights.get(name, math.nan))


def summary_table(lines: Mapping[str, SummaryLine], models: Sequence[str], summarizer: Summarizer) -> list[list[str]]:
    """Return the header and the rows that the summarizer selects. By default, each metric of each line has a row."""
    header = [*LEADING_COLUMNS, *models]
    table = [header]
    for name, metric in _selected_rows(lines, summarizer):
        line = lines.get(name, SummaryLine())
        if metric in line.metrics:
            table.append([name, line.version, metric, line.mode, *(_cell(line, model, metric) for model in models)])
            continue
        if line.metrics:
            log.warning(
                "The summarizer asks for the %s of %r, which has only %s.", metric, name, abridged(line.metrics)
            )
        table.append([name, *(MISSING for _ in header[1:])])
    return table


def _selected_rows(lines: Mapping[str, SummaryLine], summarizer: Summarizer) -> list[_Member]:
    if summarizer.dataset_abbrs is None:
        # A line without scores still gets one row.
        return [(name, metric) for name, line in lines.items() for metric in line.metrics or [""]]
    return [
        (row, _first_metric(lines.get(row, SummaryLine()))) if isinstance(row, str) else row
        for row in summarizer.dataset_abbrs
    ]


def _cell(line: SummaryLine, model: str, metric: str) -> str:
    score = line.scores.get(model, {}).get(metric, math.nan)
    return MISSING if math.isnan(score) else f"{score:.2f}"
