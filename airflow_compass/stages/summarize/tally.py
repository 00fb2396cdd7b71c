"""Adding up verdicts. Figures come from samples, never from averages of shards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.records import Verdict
from airflow_compass.scoring.pooled import UNBOUNDED, pooled_value
from airflow_compass.stats import Mean
from airflow_compass.stats.jackknife import Sums
from airflow_compass.stats.repeats import Estimator

COUNTS = ("unanswered", "cut_off", "failed", "missing", "shortened")
SCORES = ("score", "low", "high", "if_failed_wrong", "if_failed_right")


@dataclass
class _Metric:
    scored: Mean = field(default_factory=Mean)
    if_failed_wrong: Mean = field(default_factory=Mean)
    if_failed_right: Mean = field(default_factory=Mean)

    def add(self, earned: float, repeats: int, failed: int, questions: int = 1) -> None:
        if failed < repeats:
            self.scored.add(earned / (repeats - failed), questions)
        self.if_failed_wrong.add(earned / repeats, questions)
        self.if_failed_right.add((earned + failed) / repeats, questions)


class Tally:
    """One model on one dataset or subset."""

    def __init__(self, samples: int, repeats: int) -> None:
        self.samples, self.repeats = samples, repeats
        self.seen = self.unanswered = self.cut_off = self.failed = self.shortened = 0
        self._metrics: dict[str, _Metric] = {}
        # Questions that earned nothing, by their number of failures. They count in metrics not yet heard of, too.
        self._blank: Counter[int] = Counter()
        self.graded = False
        self._outcomes: Counter[tuple[int, int]] = Counter()
        """Questions, by their numbers of right and of failed repeats."""
        self._sums: dict[str, Sums] = {}
        self._failed_weight: dict[str, float] = {}

    @property
    def missing(self) -> int:
        return self.samples * self.repeats - self.seen

    def add_question(self, verdicts: Sequence[Verdict]) -> None:
        failed = sum(verdict.status == "failed" for verdict in verdicts)
        self.seen += len(verdicts)
        self.failed += failed
        for verdict in verdicts:
            self.unanswered += verdict.status == "unanswered"
            self.cut_off += verdict.cut_off
            self.shortened += verdict.dropped_examples > 0
            self.graded |= verdict.status == "scored"
        self._outcomes[sum(verdict.status == "correct" for verdict in verdicts), failed] += 1
        for name in verdicts[0].counts:
            if scored := [verdict.counts[name] for verdict in verdicts if verdict.status != "failed"]:
                self._sums.setdefault(name, Sums()).add([sum(column) for column in zip(*scored, strict=True)])
            lost = sum(verdict.counts.get(name, (0, 0))[1] for verdict in verdicts if verdict.status == "failed")
            self._failed_weight[name] = self._failed_weight.get(name, 0) + lost
        scores = [verdict.scores for verdict in verdicts if verdict.scores]
        for name in scores[0] if scores else ():
            if name not in self._metrics:
                self._metrics[name] = self._blank_metric()
            self._metrics[name].add(sum(own[name] for own in scores), self.repeats, failed)
        if not scores:
            self._blank[failed] += 1
            for metric in self._metrics.values():
                metric.add(0, self.repeats, failed)

    def add_unscored_failure(self) -> None:
        self.seen += 1
        self.failed += 1

    def figures(self, of: str | Estimator, *, tolerate_failures: bool) -> dict[str, Any]:
        """A summary row's numbers, for a scorer's metric or for a measure of the repeats."""
        figures = {key: getattr(self, key) for key in ("samples", "repeats", *COUNTS)} | {"flagged": False}
        figures |= dict.fromkeys(SCORES)
        metric = (self._metrics.get(of) or self._blank_metric()) if isinstance(of, str) else self._estimated(of)
        if self.missing or (self.failed and not tolerate_failures) or not metric.scored.count:
            return figures
        if isinstance(of, str) and of in self._sums:
            return figures | self._pooled(of)
        return figures | {
            "standard_error": metric.scored.standard_error,
            "score": metric.scored.percent,
            "low": min(metric.if_failed_wrong.interval()[0], metric.scored.percent),
            "high": max(metric.if_failed_right.interval()[1], metric.scored.percent),
            "if_failed_wrong": metric.if_failed_wrong.percent,
            "if_failed_right": metric.if_failed_right.percent,
            "flagged": self.failed > 0,
        }

    def measures_nothing(self, of: str | Estimator) -> bool:
        """Whether no sample bears on a metric, as on that of a turn that no conversation has."""
        return isinstance(of, str) and of in self._sums and self._sums[of].is_empty and not self.missing

    def _estimated(self, estimate: Estimator) -> _Metric:
        metric = _Metric()
        for (right, failed), questions in sorted(self._outcomes.items()):
            if failed < self.repeats:
                metric.scored.add(estimate(self.repeats - failed, right), questions)
            metric.if_failed_wrong.add(estimate(self.repeats, right), questions)
            metric.if_failed_right.add(estimate(self.repeats, right + failed), questions)
        return metric

    def _pooled(self, name: str) -> dict[str, Any]:
        sums, bounded = self._sums[name], name not in UNBOUNDED
        if self.failed and not bounded:
            # A text that was not scored could have any loss, so nothing bounds the whole.
            return {}
        score, low, high = sums.estimate(lambda totals: pooled_value(name, totals), bounded=bounded)
        failed = self._failed_weight[name]
        lost = failed / (failed + sums.totals[1]) if failed else 0
        kept = 1 - lost
        bounds = (low * kept, high * kept + 100 * lost, score * kept, score * kept + 100 * lost)
        return dict(zip(SCORES, (score, *bounds), strict=True)) | {"flagged": self.failed > 0}

    def _blank_metric(self) -> _Metric:
        metric = _Metric()
        for failed, questions in self._blank.items():
            metric.add(0, self.repeats, failed, questions)
        return metric
