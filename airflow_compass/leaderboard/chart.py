"""The geometry of the history chart, in SVG units. The template draws it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_MAX_TICK_STEPS = 6
_MAX_RUN_LABELS = 8
_MAX_SERIES_GAP = 7


class HistoryPoint(NamedTuple):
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
    caveats: str
    """Their kinds, separated by spaces."""


class SeriesShapes(NamedTuple):
    """One model's marks. Each kind is a single SVG path, since an element for each point makes a long history slow."""

    polyline: str
    interval_bars: str
    dots: str
    failed_dots: str
    """Drawn over the dots of the runs that failed their gate, to make them hollow."""


class Chart:
    """Scores by run. The runs are evenly spaced, since checkpoints come in bursts.

    Args:
        series: Each model's points, oldest first.
    """

    width = 1100
    height = 360
    # The edges of the plot inside the picture.
    left = 52
    right = 1060
    top = 14
    bottom = 322

    def __init__(self, series: Mapping[str, Sequence[HistoryPoint]]) -> None:
        points = [point for model_points in series.values() for point in model_points]
        self.newest = max(points, key=lambda point: point.run_id)
        self._points_by_run = defaultdict(list)
        for point in points:
            self._points_by_run[point.run_id].append(point)

        run_ids = sorted(self._points_by_run)
        self.run_width = (self.right - self.left) / len(run_ids)
        self.run_x = {
            run_id: round(self.left + self.run_width * (position + 0.5)) for position, run_id in enumerate(run_ids)
        }
        # Counted from the newest run, so that it always has a label.
        self.labelled_runs = run_ids[:: -math.ceil(len(run_ids) / _MAX_RUN_LABELS)]

        self.ticks = _ticks(points)
        self._y_scale = (self.bottom - self.top) / (self.ticks[-1] - self.ticks[0])

        # Within a run the models stand slightly apart, so that their intervals do not cover each other.
        gap = min(_MAX_SERIES_GAP, self.run_width / 2 / len(series))
        middle = (len(series) - 1) / 2
        self.shapes = {
            model: self._shapes(series[model], x_offset=round(gap * (position - middle)))
            for position, model in enumerate(series)
        }

    def y(self, score: float) -> int:
        """Return the height at which a score is drawn."""
        return round(self.bottom - (score - self.ticks[0]) * self._y_scale)

    def tooltip(self, run_id: str, *, with_sources: bool) -> str:
        """List the run's scores, a model on each line."""
        lines = []
        for point in self._points_by_run[run_id]:
            line = f"{point.model}: {point.score:.2f}"
            if point.caveats:
                line += f"* (caveats: {point.caveats})"
            lines.append(f"{line}, {point.source}" if with_sources else line)
        return "\n".join(lines)

    def _shapes(self, points: Sequence[HistoryPoint], x_offset: int) -> SeriesShapes:
        positions, failed_positions, bars = [], [], []
        for point in points:
            x = self.run_x[point.run_id] + x_offset
            position = f"{x},{self.y(point.score)}"
            positions.append(position)
            if point.verdict == "fail":
                failed_positions.append(position)
            if point.low is not None and point.high is not None:
                bars.append(f"M{x},{self.y(point.low)}V{self.y(point.high)}")
        return SeriesShapes(
            polyline=" ".join(positions),
            interval_bars="".join(bars),
            dots=_dots_path(positions),
            failed_dots=_dots_path(failed_positions),
        )


def _dots_path(positions: Iterable[str]) -> str:
    """A line of no length is drawn as its round ends, which make a dot."""
    return "".join(f"M{position}h0" for position in positions)


def _ticks(points: Iterable[HistoryPoint]) -> list[float]:
    """Return two or more round, evenly spaced values that span all the scores and their intervals."""
    values = [value for point in points for value in (point.score, point.low, point.high) if value is not None]
    lowest, highest = min(values), max(values)
    step = _round_step(highest - lowest or 1)
    first = math.floor(lowest / step)
    last = max(math.ceil(highest / step), first + 1)
    return [step * number for number in range(first, last + 1)]


def _round_step(span: float) -> float:
    """Return the smallest step of 1, 2 or 5 times a power of ten that covers the span in few enough steps."""
    power = 10.0 ** math.floor(math.log10(span / _MAX_TICK_STEPS))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if span / (power * factor) <= _MAX_TICK_STEPS)
