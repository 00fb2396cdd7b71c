"""How much better one model does than another on the same questions, with a test and an interval."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

Test = Literal["mcnemar", "t", "unpaired"]

ALPHA = 0.05
_POINTS = 100
_HALVINGS = 40
_LARGEST_Z = 37.0
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Stratum:
    """The gains on one set of questions, in points. A negative gain is a drop."""

    count: float
    mean: float
    variance: float
    """Of one question's gain."""
    worse: float = 0
    better: float = 0
    test: Test = "t"
    weight: float = 1.0
    bounded: bool = True
    """False for a scale without ends, such as perplexity's."""

    @classmethod
    def of(cls, gains: Iterable[float], *, bounded: bool = True) -> "Stratum":
        """From each question's gain, in hundreds of points: 1 is a wrong answer made right."""
        every = list(gains)
        changed = [_POINTS * gain for gain in every if abs(gain) > _ROUNDING]
        mean = math.fsum(changed) / len(every)
        variance = max(math.fsum(gain * gain for gain in changed) / len(every) - mean * mean, 0.0)
        worse = sum(gain < 0 for gain in changed)
        test: Test = "mcnemar" if bounded and all(abs(gain) == _POINTS for gain in changed) else "t"
        return cls(len(every), mean, variance, worse, len(changed) - worse, test, bounded=bounded)

    @classmethod
    def unpaired(cls, count: int, gain: float, reaches: Iterable[float]) -> "Stratum":
        """From two scores that are no means of samples, given how far each one's 95% interval reaches."""
        error = math.hypot(*reaches) / quantile(ALPHA)
        return cls(count, gain, error**2 * max(count - 1, 1), test="unpaired", bounded=False)

    @property
    def freedom(self) -> float:
        return max(self.count - 1, 1)

    @property
    def squared_error(self) -> float:
        return self.weight**2 * self.variance / self.freedom

    @property
    def squared_step(self) -> float:
        """How far one more disagreement would move the result: a whole flip, until smaller ones have been seen."""
        changed = self.worse + self.better
        squares = self.count * (self.variance + self.mean**2)
        # A scale without ends has no whole flip, so there the step is like those that were seen.
        step = (squares + _POINTS**2) / (changed + 1) if self.bounded else squares / max(changed, 1)
        return (self.weight / self.count) ** 2 * step


@dataclass(frozen=True)
class Contrast:
    """A weighted mean of strata: one dataset, the subsets that a total averages, or a group's datasets."""

    strata: tuple[Stratum, ...]
    same_model: bool = False
    """One model stands on both sides, so there is no gain and no doubt of that."""

    @classmethod
    def mean_of(cls, parts: Sequence[tuple[float, "Contrast"]]) -> "Contrast":
        total = sum(weight for weight, _ in parts)
        strata = tuple(
            replace(stratum, weight=stratum.weight * weight / total)
            for weight, part in parts
            for stratum in part.strata
        )
        return cls(strata, same_model=all(part.same_model for _, part in parts))

    @property
    def gain(self) -> float:
        return math.fsum(stratum.weight * stratum.mean for stratum in self.strata)

    @property
    def samples(self) -> int:
        return round(sum(stratum.count for stratum in self.strata))

    @property
    def test(self) -> Test:
        if any(stratum.test == "unpaired" for stratum in self.strata):
            return "unpaired"
        return self.strata[0].test if len(self.strata) == 1 else "t"

    def scaled(self, factor: float) -> "Contrast":
        """The same picture on `factor` times as many questions."""
        return Contrast(
            tuple(
                replace(own, count=own.count * factor, worse=own.worse * factor, better=own.better * factor)
                for own in self.strata
            )
        )

    def p_value(self) -> float:
        """Two-sided, against no difference: the smallest alpha at which `interval` excludes zero."""
        if abs(self.gain) < _ROUNDING:
            return 1.0
        if self.test == "mcnemar":
            only = self.strata[0]
            return _alpha(abs(only.better - only.worse) / math.sqrt(only.better + only.worse))
        reach = self._reach()
        excluding, including = 0.0, _LARGEST_Z
        for _ in range(_HALVINGS):
            z = (excluding + including) / 2
            if reach(z) < abs(self.gain):
                excluding = z
            else:
                including = z
        return _alpha(excluding)

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        if self.same_model:
            return 0.0, 0.0
        z = quantile(alpha)
        if self.test == "mcnemar":
            only = self.strata[0]
            low = _tango_low(only.count, only.better, only.worse, z)
            return _POINTS * low, -_POINTS * _tango_low(only.count, only.worse, only.better, z)
        reach = self._reach()(z)
        limit = _POINTS if all(stratum.bounded for stratum in self.strata) else math.inf
        return max(self.gain - reach, -limit), min(self.gain + reach, limit)

    def _reach(self) -> Callable[[float], float]:
        """How far Student's interval reaches to each side, as a function of the normal quantile of its level."""
        from scipy.special import stdtrit

        freedom, squared_error = self._freedom(), self._squared_error()
        squared_step = max(stratum.squared_step for stratum in self.strata)

        def reach(z: float) -> float:
            # Room for disagreements too rare to have been seen, as a score interval has.
            error = math.sqrt(squared_error + z**2 * squared_step)
            return abs(float(stdtrit(freedom, _alpha(z) / 2))) * error if error else 0.0

        return reach

    def _squared_error(self) -> float:
        return sum(stratum.squared_error for stratum in self.strata)

    def _freedom(self) -> float:
        """Welch and Satterthwaite's degrees of freedom."""
        spread = sum(stratum.squared_error**2 / stratum.freedom for stratum in self.strata)
        return self._squared_error() ** 2 / spread if spread else sum(stratum.freedom for stratum in self.strata)


def quantile(alpha: float) -> float:
    """The z that a normal value exceeds in size with the chance `alpha`."""
    return NormalDist().inv_cdf(1 - alpha / 2)


def _alpha(z: float) -> float:
    return math.erfc(z / math.sqrt(2))


def _tango_low(count: float, better: float, worse: float, z: float) -> float:
    """The lower end of Tango's score interval for a difference of paired proportions."""
    low, high = -1.0, (better - worse) / count
    for _ in range(_HALVINGS):
        gain = (low + high) / 2
        linear = (2 * count - better + worse) * gain - better - worse
        # The likeliest share of questions that got worse, were this the true gain.
        share = (math.sqrt(max(linear**2 + 8 * count * worse * gain * (1 - gain), 0.0)) - linear) / (4 * count)
        spread = math.sqrt(max(count * (2 * share + gain * (1 - gain)), 0.0))
        low, high = (gain, high) if better - worse - count * gain > z * spread else (low, gain)
    return low
