"""A grouped jackknife: confidence intervals for metrics that are computed from sums over questions, such as BLEU."""

import math
from collections.abc import Callable, Sequence

from airflow_compass.stats.intervals import Z_95, Mean

Statistic = Callable[[Sequence[float]], float]

_GROUPS = 200


class Sums:
    """Running sums of per-question counts, split into the groups that the jackknife leaves out one at a time."""

    def __init__(self) -> None:
        self._groups: list[list[float]] = []
        self._questions = 0

    def add(self, counts: Sequence[float]) -> None:
        """Add one question's counts. Questions go to the groups in turn, so sharding does not change the result."""
        if not any(counts):
            return
        if self._questions < _GROUPS:
            self._groups.append(list(counts))
        else:
            group = self._groups[self._questions % _GROUPS]
            group[:] = [total + count for total, count in zip(group, counts, strict=True)]
        self._questions += 1

    @property
    def is_empty(self) -> bool:
        return not self._groups

    @property
    def totals(self) -> list[float]:
        if self.is_empty:
            return [0.0, 0.0]
        return [math.fsum(column) for column in zip(*self._groups, strict=True)]

    def estimate(self, statistic: Statistic, *, bounded: bool) -> tuple[float, float, float]:
        """Return the statistic of the totals, and the two ends of its 95% interval.

        A `bounded` statistic lies between 0 and 100. Any other must be positive.
        """
        if self.is_empty:
            return 0.0, 0.0, 100.0
        value = statistic(self.totals)
        variance = self._variance(statistic)
        if not bounded:
            factor = math.exp(Z_95 * math.sqrt(variance) / value) if value else 1.0
            return value, value / factor, value * factor
        # Treated as a mean of values that vary as much, so that few questions or a perfect score still leave doubt.
        mean = min(value / 100, 1.0)
        size = self._questions
        question_variance = mean * (1 - mean)
        if len(self._groups) > 1:
            question_variance = min(size * variance / 100**2, question_variance)
        low, high = Mean(count=size, total=size * mean, squares=size * (question_variance + mean**2)).interval()
        return value, min(low, value), max(high, value)

    def _variance(self, statistic: Statistic) -> float:
        groups = len(self._groups)
        if groups < 2:
            return 0.0
        totals = self.totals
        replicates = [
            statistic([total - count for total, count in zip(totals, left_out, strict=True)])
            for left_out in self._groups
        ]
        centre = sum(replicates) / groups
        return (groups - 1) / groups * sum((replicate - centre) ** 2 for replicate in replicates)
