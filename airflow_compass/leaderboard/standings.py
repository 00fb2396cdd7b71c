"""The models × datasets table: which score stands in each cell, and how the scores rank."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple

from airflow_compass.leaderboard.indexing import started

MEAN, MODEL = "mean", "model"


class Score(NamedTuple):
    """A row of the latest scores. A tuple of our own is many times faster to read than the database's row."""

    model: str
    dataset: str
    complete: bool
    run_id: str
    metric: str
    fingerprint: str
    chat: bool | None
    protocol: str
    method: str
    is_group: bool
    higher_is_better: bool
    flagged: bool
    score: float
    low: float | None
    high: float | None
    samples: int

    def bounds(self) -> tuple[float, float]:
        """The interval's worse end and its better end, signed so that more is better."""
        low = self.score if self.low is None else self.low
        high = self.score if self.high is None else self.high
        return (low, high) if self.higher_is_better else (-high, -low)


@dataclass
class Column:
    """One dataset under one protocol. Scores are ranked only within a column."""

    newest: Score
    current: bool
    """Whether this is the dataset's most recently used protocol."""
    scores: dict[str, Score] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    """One more than the number of models whose whole interval is better."""
    tied: set[str] = field(default_factory=set)
    """The models that share their rank with another."""

    @property
    def key(self) -> str:
        return f"{self.newest.dataset}:{self.newest.protocol[:8]}"

    def rank(self) -> None:
        bounds = {model: score.bounds() for model, score in self.scores.items()}
        floors = sorted(worse for worse, _ in bounds.values())
        self.ranks = {model: 1 + len(floors) - bisect_right(floors, better) for model, (_, better) in bounds.items()}
        holders: dict[int, list[str]] = {}
        for model, rank in self.ranks.items():
            holders.setdefault(rank, []).append(model)
        self.tied = {model for models in holders.values() if len(models) > 1 for model in models}

    def best_first(self) -> list[str]:
        sign = -1 if self.newest.higher_is_better else 1
        return sorted(self.scores, key=lambda model: (sign * self.scores[model].score, model))


@dataclass
class Entry:
    model: str
    newest: Score | None = None
    """Its most recent complete score."""
    failures: dict[str, str] = field(default_factory=dict)
    """By dataset, a run that came after the last complete score and gave none."""
    mean: float | None = None


class Standings:
    def __init__(self, rows: Iterable[Any]) -> None:
        newest: dict[tuple[str, str, bool], Score] = {}
        for score in sorted(map(Score._make, rows), key=attrgetter("run_id"), reverse=True):
            newest.setdefault((score.model, score.dataset, score.complete), score)
        self.entries = {model: Entry(model) for model in sorted({score.model for score in newest.values()})}
        columns: dict[tuple[str, str, str], Column] = {}
        datasets = set()
        for score in sorted(newest.values(), key=attrgetter("run_id", "dataset"), reverse=True):
            entry = self.entries[score.model]
            if not score.complete:
                if (kept := newest.get((score.model, score.dataset, True))) is None or kept.run_id < score.run_id:
                    entry.failures[score.dataset] = score.run_id
                continue
            entry.newest = entry.newest or score
            if (key := (score.dataset, score.protocol, score.metric)) not in columns:
                columns[key] = Column(score, current=score.dataset not in datasets)
                datasets.add(score.dataset)
            # A direction is no part of the protocol, so the newest run's holds for the scores before it too.
            direction = columns[key].newest.higher_is_better
            if score.higher_is_better != direction:
                score = score._replace(higher_is_better=direction)
            columns[key].scores[score.model] = score
        self.columns = sorted(columns.values(), key=lambda own: (not own.newest.is_group, own.newest.dataset))
        for column in self.columns:
            column.rank()
        self.averaged = [
            column
            for column in self.columns
            if column.current and column.newest.higher_is_better and not column.newest.is_group
        ]
        for entry in self.entries.values() if len(self.averaged) > 1 else ():
            own = [column.scores[entry.model] for column in self.averaged if entry.model in column.scores]
            # A mean over fewer datasets, or over different checkpoints, would be no one's score.
            if len(own) == len(self.averaged) and len({score.fingerprint for score in own}) == 1:
                entry.mean = fmean(score.score for score in own)

    @property
    def has_means(self) -> bool:
        return any(entry.mean is not None for entry in self.entries.values())

    @property
    def default_order(self) -> str:
        return MEAN if self.has_means else self.columns[0].key if self.columns else MODEL

    def ordered(self, by: str, *, reverse: bool = False) -> list[Entry]:
        """Best first, by `MEAN`, `MODEL` or a column's key. Models without such a score come last either way."""
        placed = list(self.entries)
        if by == MEAN:
            means = {model: entry.mean for model, entry in self.entries.items() if entry.mean is not None}
            placed = sorted(means, key=lambda model: -means[model])
        elif column := next((column for column in self.columns if column.key == by), None):
            placed = column.best_first()
        return [self.entries[model] for model in dict.fromkeys([*placed[:: -1 if reverse else 1], *self.entries])]

    def records(self) -> Iterator[tuple[Any, ...]]:
        """In the order of `RECORD_COLUMNS`."""
        fields = attrgetter(*_RECORD_FIELDS)
        for column in self.columns:
            for model in column.best_first():
                score = column.scores[model]
                yield *fields(score), column.ranks[model], model in column.tied, started(score.run_id)


_RECORD_FIELDS = (
    *("model", "dataset", "metric", "score", "low", "high", "samples", "higher_is_better", "flagged"),
    *("method", "chat", "protocol", "fingerprint"),
)
RECORD_COLUMNS = (*_RECORD_FIELDS, "rank", "tied", "evaluated")
