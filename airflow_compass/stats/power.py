"""What a regression gate can tell apart, from the sizes of its datasets alone. All of it is a normal approximation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from airflow_compass.spec.gates import OnInconclusive
from airflow_compass.stats.paired import ALPHA, quantile

DISAGREEMENT = 0.1
"""The share of samples on which two models are supposed to differ."""

_NORMAL = NormalDist()
_NINE_IN_TEN = _NORMAL.inv_cdf(0.9)


@dataclass(frozen=True)
class Power:
    """The drops, in points, that a gate holds nine times in ten, and what that costs."""

    of_the_mean: float
    """A drop on all of its datasets."""
    of_one: list[float]
    """For each dataset, a drop on it alone."""
    false_holds: float
    """The chance that it holds a model which equals its baseline."""


def effective_samples(parts: Sequence[tuple[float, float]]) -> float:
    """How many samples a plain mean needs to be as precise as the weighted mean of these (weight, samples)."""
    return sum(weight for weight, _ in parts) ** 2 / sum(weight**2 / samples for weight, samples in parts)


def power_of(sizes: Sequence[float], max_drop: float, family: int, on_inconclusive: OnInconclusive) -> Power:
    """`sizes` are the samples of the gate's datasets, and `family` counts all the candidate's comparisons."""
    z, errors = quantile(ALPHA / family), [_error(size) for size in sizes]
    # For each dataset, the measured drop above which it holds the model by itself.
    if on_inconclusive == "fail":
        limits = [max_drop - z * error for error in errors]
    else:
        limits = [max(max_drop, z * error) for error in errors]
    of_one = [limit + _NINE_IN_TEN * error for limit, error in zip(limits, errors, strict=True)]
    of_the_mean = min(of_one)
    goes_on = math.prod(_NORMAL.cdf(limit / error) for limit, error in zip(limits, errors, strict=True))
    if on_inconclusive == "auto":
        size = effective_samples([(1, size) for size in sizes])
        limit, error = _between_samples(max_drop, size), _error(size)
        by_the_mean = limit + _NINE_IN_TEN * error
        of_the_mean = min(of_the_mean, by_the_mean)
        of_one = [min(drop, len(sizes) * by_the_mean) for drop in of_one]
        # With one dataset, each significant drop is also a drop of the mean.
        goes_on = _NORMAL.cdf(limit / error) * (goes_on if len(sizes) > 1 else 1)
    return Power(_on_the_scale(of_the_mean, max_drop), [_on_the_scale(drop, max_drop) for drop in of_one], 1 - goes_on)


def _error(samples: float) -> float:
    return 100 * math.sqrt(DISAGREEMENT / samples)


def _between_samples(points: float, samples: float) -> float:
    """A score moves by whole samples, so a limit acts halfway between two of them."""
    return 100 * (math.floor(points * samples / 100 + 1e-9) + 0.5) / samples


def _on_the_scale(drop: float, max_drop: float) -> float:
    return min(max(drop, max_drop), 100.0)
