"""Bonferroni's correction, which keeps many datasets from adding up to a false alarm, and the verdicts it gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_compass.records.decisions import GateVerdict
from airflow_compass.stats.paired import ALPHA, Contrast

_LARGEST_FACTOR = 2**30
_BISECTION_STEPS = 20


@dataclass(frozen=True)
class CorrectedContrast:
    """A contrast that is tested together with others."""

    contrast: Contrast
    family: int
    """The number of contrasts that are tested together, this one included."""

    @property
    def p_value(self) -> float:
        return min(self.family * self.contrast.p_value(), 1.0)

    def interval(self) -> tuple[float, float]:
        """Return an interval so wide that all of the family's cover the truth together 95% of the time."""
        return self.contrast.interval(ALPHA / self.family)

    def verdict(self, max_drop: float) -> GateVerdict:
        """Fail a significant drop of more than `max_drop`, and pass where the interval rules such a drop out."""
        low, high = self.interval()
        if self.contrast.drops_by_more_than(max_drop):
            return "fail" if high < 0 else "inconclusive"
        return "pass" if low >= -max_drop else "inconclusive"

    def samples_to_decide(self, max_drop: float) -> int | None:
        """Forecast how many samples in all would give a verdict, if they went as these did. None if no number would."""

        def decides(factor: float) -> bool:
            return CorrectedContrast(self.contrast.scaled(factor), self.family).verdict(max_drop) != "inconclusive"

        enough = 2.0
        while not decides(enough):
            enough *= 2
            if enough > _LARGEST_FACTOR:
                return None
        too_few = enough / 2
        for _ in range(_BISECTION_STEPS):
            middle = (too_few + enough) / 2
            if decides(middle):
                enough = middle
            else:
                too_few = middle
        return _round_up_to_two_digits(math.ceil(enough * self.contrast.samples))


def correct_together(contrasts: Sequence[Contrast]) -> list[CorrectedContrast]:
    """Correct the contrasts as one family."""
    return [CorrectedContrast(contrast, family=len(contrasts)) for contrast in contrasts]


def _round_up_to_two_digits(number: int) -> int:
    unit: int = 10 ** max(len(str(number)) - 2, 0)
    return math.ceil(number / unit) * unit
