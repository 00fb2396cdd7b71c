"""The power of a regression gate, forecast from the sizes of its datasets alone by a normal approximation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from airflow_compass.spec.gates import OnInconclusive
from airflow_compass.stats.paired import ALPHA, ROUNDING, critical_z

DISAGREEMENT = 0.1
"""The share of samples on which two models are assumed to differ."""

_NORMAL = NormalDist()
_Z_90_PERCENT_POWER = _NORMAL.inv_cdf(0.9)


@dataclass(frozen=True)
class GatePower:
    """The smallest drops, in points, for which a gate holds the model nine times in ten, and the price of that."""

    drop_on_all: float
    """The smallest such drop that is on all of the gate's datasets at once."""
    drop_on_each: list[float]
    """For each dataset, the smallest such drop that is on it alone."""
    false_hold_rate: float
    """The probability of holding a model that is as good as its baseline."""


def effective_samples(parts: Sequence[tuple[float, float]]) -> float:
    """Return how many samples a plain mean needs to be as precise as the weighted mean of these (weight, samples)."""
    return sum(weight for weight, _ in parts) ** 2 / sum(weight**2 / samples for weight, samples in parts)


def gate_power(sizes: Sequence[float], *, max_drop: float, family: int, on_inconclusive: OnInconclusive) -> GatePower:
    """Forecast a gate's power.

    `sizes` has the number of samples in each of its datasets. `family` counts the candidate's comparisons under all
    of its gates.
    """
    z = critical_z(ALPHA / family)
    drop_on_each = []
    go_on_rate = 1.0
    for size in sizes:
        error = _standard_error(size)
        # The measured drop above which this dataset holds the model by itself.
        threshold = max_drop - z * error if on_inconclusive == "fail" else max(max_drop, z * error)
        drop_on_each.append(threshold + _Z_90_PERCENT_POWER * error)
        go_on_rate *= _NORMAL.cdf(threshold / error)
    drop_on_all = min(drop_on_each)

    if on_inconclusive == "auto":
        # A drop of the datasets' mean holds the model too.
        size = effective_samples([(1, size) for size in sizes])
        error = _standard_error(size)
        threshold = _continuity_correction(max_drop, size)
        drop_of_mean = threshold + _Z_90_PERCENT_POWER * error
        drop_on_all = min(drop_on_all, drop_of_mean)
        drop_on_each = [min(drop, len(sizes) * drop_of_mean) for drop in drop_on_each]
        if len(sizes) == 1:
            # With one dataset, each significant drop is also a drop of the mean.
            go_on_rate = _NORMAL.cdf(threshold / error)
        else:
            go_on_rate *= _NORMAL.cdf(threshold / error)

    def clamp(drop: float) -> float:
        return min(max(drop, max_drop), 100.0)

    return GatePower(
        drop_on_all=clamp(drop_on_all),
        drop_on_each=[clamp(drop) for drop in drop_on_each],
        false_hold_rate=1 - go_on_rate,
    )


def _standard_error(samples: float) -> float:
    return 100 * math.sqrt(DISAGREEMENT / samples)


def _continuity_correction(points: float, samples: float) -> float:
    """Move a limit to halfway between two possible scores, since a score changes by whole samples."""
    return 100 * (math.floor(points * samples / 100 + ROUNDING) + 0.5) / samples
