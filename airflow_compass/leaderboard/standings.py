"""The table of models by datasets: which score stands in each cell, and how the scores rank."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple

from airflow_compass.leaderboard.run_identity import start_time

SORT_BY_MEAN = "mean"
SORT_BY_MODEL = "model"

_RECORD_FIELDS = (
    "model",
    "dataset",
    "metric",
    "score",
    "low",
    "high",
    "samples",
    "higher_is_better",
    "flagged",
    "method",
    "chat",
    "protocol",
    "fingerprint",
)
RECORD_COLUMNS = (*_RECORD_FIELDS, "rank", "tied", "evaluated", "caveats")
"""The columns of the table as CSV or as a DataFrame."""


class LatestScore(NamedTuple):
    """A row of the table of latest scores. A named tuple is many times faster to read than SQLAlchemy's row."""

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
    caveats: str
    """Their kinds, separated by spaces."""

    def bounds(self) -> tuple[float, float]:
        """Return the interval's worse end and its better end, signed so that more is better."""
        low = self.score if self.low is None else self.low
        high = self.score if self.high is None else self.high
        return (low, high) if self.higher_is_better else (-high, -low)


@dataclass
class DatasetColumn:
    """One dataset under one protocol. Scores are ranked only within a column."""

    newest: LatestScore
    is_current: bool
    """Whether this is the dataset's most recently used protocol."""
    scores: dict[str, LatestScore] = field(default_factory=dict)
    """By model."""
    ranks: dict[str, int] = field(default_factory=dict)
    """By model: one more than the number of models whose whole interval is better."""
    tied: set[str] = field(default_factory=set)
    """The models that share their rank with another."""

    @property
    def sort_key(self) -> str:
        """The value of the page's `sort` parameter that stands for this column."""
        return f"{self.newest.dataset}:{self.newest.protocol[:8]}"

    def add(self, score: LatestScore) -> None:
        # The direction is no part of the protocol, so the newest run's holds for the earlier scores too.
        if score.higher_is_better != self.newest.higher_is_better:
            score = score._replace(higher_is_better=self.newest.higher_is_better)
        self.scores[score.model] = score

    def assign_ranks(self) -> None:
        bounds = {model: score.bounds() for model, score in self.scores.items()}
        worse_ends = sorted(worse_end for worse_end, _ in bounds.values())
        for model, (_, better_end) in bounds.items():
            better_models = len(worse_ends) - bisect_right(worse_ends, better_end)
            self.ranks[model] = better_models + 1
        models_per_rank = Counter(self.ranks.values())
        self.tied = {model for model, rank in self.ranks.items() if models_per_rank[rank] > 1}

    def best_first(self) -> list[str]:
        """Return the models that have a score here, from the best to the worst."""
        sign = -1 if self.newest.higher_is_better else 1
        return sorted(self.scores, key=lambda model: (sign * self.scores[model].score, model))


@dataclass
class ModelStanding:
    """What the table shows about a model, apart from its scores."""

    model: str
    newest: LatestScore | None = None
    """Its most recent complete score."""
    failed_runs: dict[str, str] = field(default_factory=dict)
    """By dataset, the id of a run that came after the last complete score and gave none."""
    mean: float | None = None
    mean_has_caveats: bool = False


class Standings:
    """The ranked table.

    Attributes:
        models: Each model's standing, in the order of their names.
        columns: The groups and then the datasets, by name. A dataset's newest protocol comes first.
        averaged_columns: The columns over which a model's mean is taken.
    """

    def __init__(self, scores: Iterable[LatestScore]) -> None:
        newest_scores = _newest_across_dags(scores)
        complete_scores = [score for score in newest_scores.values() if score.complete]
        complete_scores.sort(key=attrgetter("run_id", "dataset"), reverse=True)

        self.models = {name: ModelStanding(name) for name in sorted({score.model for score in newest_scores.values()})}
        for score in complete_scores:
            if self.models[score.model].newest is None:
                self.models[score.model].newest = score
        for score in _unresolved_failures(newest_scores):
            self.models[score.model].failed_runs[score.dataset] = score.run_id

        self.columns = _ranked_columns(complete_scores)
        self.averaged_columns = [
            column
            for column in self.columns
            if column.is_current and column.newest.higher_is_better and not column.newest.is_group
        ]
        for standing in self.models.values():
            standing.mean = self._mean_of(standing.model)
            if standing.mean is not None:
                standing.mean_has_caveats = any(
                    column.scores[standing.model].caveats for column in self.averaged_columns
                )

    @property
    def has_means(self) -> bool:
        return any(standing.mean is not None for standing in self.models.values())

    @property
    def default_sort_key(self) -> str:
        if self.has_means:
            return SORT_BY_MEAN
        return self.columns[0].sort_key if self.columns else SORT_BY_MODEL

    def sorted_models(self, sort_key: str, *, reverse: bool = False) -> list[ModelStanding]:
        """Sort by the mean, the name or a column, best first. Models without such a score come last either way."""
        names = self._best_first(sort_key)
        if reverse:
            names.reverse()
        return [self.models[name] for name in dict.fromkeys([*names, *self.models])]

    def records(self) -> Iterator[tuple[Any, ...]]:
        """Yield each score as a tuple, in the order of `RECORD_COLUMNS`."""
        get_fields = attrgetter(*_RECORD_FIELDS)
        for column in self.columns:
            for model in column.best_first():
                score = column.scores[model]
                rank, is_tied = column.ranks[model], model in column.tied
                yield *get_fields(score), rank, is_tied, start_time(score.run_id), score.caveats

    def _best_first(self, sort_key: str) -> list[str]:
        if sort_key == SORT_BY_MEAN:
            means = {name: standing.mean for name, standing in self.models.items() if standing.mean is not None}
            return sorted(means, key=lambda name: -means[name])
        for column in self.columns:
            if column.sort_key == sort_key:
                return column.best_first()
        return list(self.models)

    def _mean_of(self, model: str) -> float | None:
        """A mean over only some of the datasets, or over different checkpoints, would be no model's score."""
        scores = [column.scores[model] for column in self.averaged_columns if model in column.scores]
        if len(scores) < 2 or len(scores) < len(self.averaged_columns):
            return None
        if len({score.fingerprint for score in scores}) > 1:
            return None
        return fmean(score.score for score in scores)


def _newest_across_dags(scores: Iterable[LatestScore]) -> dict[tuple[str, str, bool], LatestScore]:
    """Return the newest score by model, dataset and completeness. The database has one for each DAG."""
    return {(score.model, score.dataset, score.complete): score for score in sorted(scores, key=attrgetter("run_id"))}


def _unresolved_failures(newest_scores: dict[tuple[str, str, bool], LatestScore]) -> Iterator[LatestScore]:
    """Yield each incomplete score that no complete one has followed."""
    for score in newest_scores.values():
        if not score.complete:
            last_complete = newest_scores.get((score.model, score.dataset, True))
            if last_complete is None or last_complete.run_id < score.run_id:
                yield score


def _ranked_columns(newest_first: Iterable[LatestScore]) -> list[DatasetColumn]:
    columns: dict[tuple[str, str, str], DatasetColumn] = {}
    datasets_seen = set()
    for score in newest_first:
        key = (score.dataset, score.protocol, score.metric)
        if key not in columns:
            columns[key] = DatasetColumn(newest=score, is_current=score.dataset not in datasets_seen)
            datasets_seen.add(score.dataset)
        columns[key].add(score)
    for column in columns.values():
        column.assign_ranks()
    return sorted(columns.values(), key=lambda column: (not column.newest.is_group, column.newest.dataset))
