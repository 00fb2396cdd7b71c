"""A summary's rows: for each subset, each dataset and each group."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.records import PlannedDataset, PlannedModel, ScoreRow
from airflow_compass.scoring.function import DEFAULT_METRIC
from airflow_compass.scoring.metrics import higher_is_better, is_unbounded
from airflow_compass.stages.summarize.tally import COUNTS, SCORES, Tally
from airflow_compass.stats.intervals import reach_of_mean
from airflow_compass.stats.repeats import Estimator, estimators


class Pair:
    """One model on one dataset."""

    def __init__(self, model: PlannedModel, dataset: PlannedDataset, tolerated: int) -> None:
        self.model, self.dataset, self._tolerated = model, dataset, tolerated
        self.metrics = list(dataset.metrics)
        self.total = Tally(dataset.samples, dataset.repeats)
        self.subsets = {
            subset.name: Tally(subset.samples, dataset.repeats) for subset in dataset.subsets if subset.name
        }

    @property
    def complete(self) -> bool:
        return not self.total.missing and self.total.failed <= self._tolerated

    def tallies(self, subset: str | None) -> list[Tally]:
        return [self.total, self.subsets[subset]] if subset else [self.total]

    def rows(self) -> Iterator[ScoreRow]:
        parts = [(subset.name, subset.protocol) for subset in self.dataset.subsets if subset.name]
        measures = self._measures()
        primary = next(iter(measures))
        for subset, protocol in [(None, self.dataset.protocol), *parts]:
            for position, (metric, measure) in enumerate(measures.items()):
                if position and self.tallies(subset)[-1].measures_nothing(measure):
                    continue
                yield ScoreRow(
                    model=self.model.spec.name,
                    fingerprint=self.model.fingerprint,
                    chat=self.model.spec.chat,
                    dataset=self.dataset.name,
                    subset=subset,
                    protocol=protocol,
                    method=self.dataset.method,
                    metric=metric,
                    primary=position == 0,
                    higher_is_better=higher_is_better(self.dataset, metric, primary) is not False,
                    **self._figures(subset, measure),
                )

    def _measures(self) -> dict[str, str | Estimator]:
        # A user's scorer that met no reply has named no metric.
        names, repeats = self.metrics or list(self.dataset.directions) or [DEFAULT_METRIC], self.dataset.repeats
        measures: dict[str, str | Estimator] = {name: name for name in names}
        if repeats > 1 and not self.dataset.circular and not is_unbounded(self.dataset, names[0]):
            measures[f"avg@{repeats}"] = names[0]
            if not self.total.graded:
                measures |= {
                    name: own for name, own in estimators(repeats, self.dataset.k).items() if name not in names
                }
        return measures

    def _figures(self, subset: str | None, measure: str | Estimator) -> dict[str, Any]:
        if subset or self.dataset.average == "samples" or len(self.subsets) < 2:
            return self.tallies(subset)[-1].figures(measure, tolerate_failures=self.complete)
        tallies = [tally for tally in self.subsets.values() if not tally.measures_nothing(measure)]
        parts = [tally.figures(measure, tolerate_failures=self.complete) for tally in tallies or self.subsets.values()]
        return _averaged(parts, [1.0] * len(parts))


def group_rows(groups: Mapping[str, Mapping[str, float]], rows: Sequence[ScoreRow]) -> Iterator[ScoreRow]:
    """A model gets a group's row only if it was to run all of its datasets."""
    totals = {(row.model, row.dataset): row for row in rows if row.primary and row.subset is None}
    for model in dict.fromkeys(row.model for row in rows):
        for name, weights in groups.items():
            members = [totals[model, dataset] for dataset in weights if (model, dataset) in totals]
            if len(members) == len(weights):
                shares = [weights[row.dataset] / sum(weights.values()) for row in members]
                own = {
                    "dataset": name,
                    "protocol": digest(sorted(zip((row.protocol for row in members), shares, strict=True))),
                    "metric": "average" if len(set(shares)) == 1 else "weighted_average",
                    "group": True,
                }
                figures = _averaged([row.model_dump() for row in members], shares)
                if len({row.higher_is_better for row in members}) > 1:
                    # A mean of scores that run in both directions says nothing.
                    figures |= dict.fromkeys(SCORES)
                yield members[0].model_copy(update=own | figures)


def _averaged(parts: Sequence[Mapping[str, Any]], weights: Sequence[float]) -> dict[str, Any]:
    """One part without a score leaves the whole without one."""
    figures = {key: sum(part[key] for part in parts) for key in ("samples", *COUNTS)}
    figures |= {"repeats": min(part["repeats"] for part in parts), "flagged": False}
    figures |= dict.fromkeys((*SCORES, "standard_error"))
    if any(part["score"] is None for part in parts):
        return figures
    score, worst, best = (
        sum(weight * part[key] for weight, part in zip(weights, parts, strict=True)) / sum(weights)
        for key in ("score", "if_failed_wrong", "if_failed_right")
    )
    low = worst - reach_of_mean(weights, [part["if_failed_wrong"] - part["low"] for part in parts])
    high = best + reach_of_mean(weights, [part["high"] - part["if_failed_right"] for part in parts])
    scores = dict(zip(SCORES, (score, min(low, score), max(high, score), worst, best), strict=True))
    return figures | scores | {"flagged": any(part["flagged"] for part in parts)}
