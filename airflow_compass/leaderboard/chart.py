"""Where the marks of the history chart go. The template draws them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MOST_TICKS = 6
_MOST_LABELS = 8


class Point(NamedTuple):
    """A model's complete score in one run."""

    run_id: str
    model: str
    source: str
    fingerprint: str
    verdict: str | None
    protocol: str
    metric: str
    higher_is_better: bool
    score: float
    low: float | None
    high: float | None


class Line(NamedTuple):
    """One model's marks. Each kind is a single SVG path, since an element for each point makes a long history slow."""

    corners: str
    """A polyline's points."""
    bars: str
    dots: str
    hollows: str


class Chart:
    """Scores by run. Runs are evenly spaced, since checkpoints come in bursts."""

    width, height = 1100, 360
    left, right, top, bottom = 52, 1060, 14, 322

    def __init__(self, series: Mapping[str, Sequence[Point]]) -> None:
        points = [point for own in series.values() for point in own]
        self.newest = max(points, key=lambda point: point.run_id)
        self.by_run: dict[str, list[Point]] = {}
        for point in points:
            self.by_run.setdefault(point.run_id, []).append(point)
        runs = sorted(self.by_run)
        self.slot = slot = (self.right - self.left) / len(runs)
        self.run_x = {run: round(self.left + slot * (number + 0.5)) for number, run in enumerate(runs)}
        self.labelled = runs[:: -math.ceil(len(runs) / _MOST_LABELS)]
        values = [value for point in points for value in (point.score, point.low, point.high) if value is not None]
        step = _round_step((max(values) - min(values)) or 1)
        first = math.floor(min(values) / step)
        self.ticks = [step * number for number in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]
        self._scale = (self.bottom - self.top) / (self.ticks[-1] - self.ticks[0])
        # Series stand slightly apart within a run, so that their intervals do not cover each other.
        gap, middle = min(7, slot / 2 / len(series)), (len(series) - 1) / 2
        self.lines = {
            name: self._line(own, round(gap * (number - middle))) for number, (name, own) in enumerate(series.items())
        }

    def y(self, value: float) -> int:
        return round(self.bottom - (value - self.ticks[0]) * self._scale)

    def caption(self, run: str, *, sources: bool) -> str:
        return "\n".join(
            f"{point.model}: {point.score:.2f}" + f", {point.source}" * sources for point in self.by_run[run]
        )

    def _line(self, points: Sequence[Point], nudge: int) -> Line:
        corners, bars, hollows = [], [], []
        for point in points:
            x = self.run_x[point.run_id] + nudge
            corners.append(f"{x},{self.y(point.score)}")
            if point.verdict == "fail":
                hollows.append(corners[-1])
            if point.low is not None and point.high is not None:
                bars.append(f"M{x},{self.y(point.low)}V{self.y(point.high)}")
        return Line(" ".join(corners), "".join(bars), _dots(corners), _dots(hollows))


def _dots(places: Sequence[str]) -> str:
    """A line of no length is drawn as its round ends."""
    return "".join(f"M{place}h0" for place in places)


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / _MOST_TICKS))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if span / (power * factor) <= _MOST_TICKS)
