"""Ruling on several contrasts at once, so that many datasets do not add up to a false alarm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_compass.records.decisions import GateVerdict
from airflow_compass.stats.paired import ALPHA, Contrast

_ROUNDING = 1e-9
_MOST_GROWTH = 2**30
_HALVINGS = 20


def drops_by_more_than(contrast: Contrast, points: float) -> bool:
    """Whether the measured drop exceeds `points`, significant or not."""
    return contrast.gain < -points - _ROUNDING


@dataclass(frozen=True)
class Corrected:
    """A contrast as one of `family` that are looked at together, by Bonferroni's method."""

    contrast: Contrast
    family: int

    @property
    def p_value(self) -> float:
        return min(self.family * self.contrast.p_value(), 1.0)

    def interval(self) -> tuple[float, float]:
        """All the family's intervals hold together 95% of the time."""
        return self.contrast.interval(ALPHA / self.family)

    def verdict(self, max_drop: float) -> GateVerdict:
        low, high = self.interval()
        if drops_by_more_than(self.contrast, max_drop):
            return "fail" if high < 0 else "inconclusive"
        return "pass" if low >= -max_drop else "inconclusive"

    def samples_to_decide(self, max_drop: float) -> int | None:
        """How many samples in all would give a verdict, if they went as these did. None if no number would."""

        def decides(factor: float) -> bool:
            return Corrected(self.contrast.scaled(factor), self.family).verdict(max_drop) != "inconclusive"

        enough = 2.0
        while not decides(enough):
            enough *= 2
            if enough > _MOST_GROWTH:
                return None
        short = enough / 2
        for _ in range(_HALVINGS):
            middle = (short + enough) / 2
            short, enough = (short, middle) if decides(middle) else (middle, enough)
        samples = math.ceil(enough * self.contrast.samples)
        # Up to two figures, since it is only a forecast.
        unit: int = 10 ** max(len(str(samples)) - 2, 0)
        return math.ceil(samples / unit) * unit


def correct(contrasts: Sequence[Contrast]) -> list[Corrected]:
    return [Corrected(contrast, len(contrasts)) for contrast in contrasts]
