"""A scorer for each subset, where a benchmark's tasks are of several kinds."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring import open_scorer
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.spec import Section


class BySubsetSettings(Section):
    scorers: dict[str, PlannedScorer]


class BySubsetScorer(Scorer):
    """Scorers with the same metrics keep them. Otherwise each gives its primary one, as `score`."""

    Settings = BySubsetSettings
    traits = ScorerTraits(per_subset=True)

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self._scorers = {subset: open_scorer(own) for subset, own in self.settings.scorers.items()}
        kinds = {scorer.declared_metrics for scorer in self._scorers.values()}
        self._alike = len(kinds) == 1
        self.declared_metrics = kinds.pop() if self._alike else (Metric(name="score"),)
        self.needs_reference = all(scorer.needs_reference for scorer in self.parts())

    def parts(self) -> Sequence[Scorer]:
        return list(self._scorers.values())

    def require_tools(self, samples: Sequence[Sample]) -> None:
        for subset, own in itertools.groupby(samples, key=lambda sample: sample.subset):
            self._scorers[subset].require_tools(list(own))

    def counts_without_answer(self, sample: Sample) -> dict[str, list[float]]:
        return self._scorers[sample.subset].counts_without_answer(sample) if self._alike else {}

    def right_reply(self, sample: Sample) -> str | None:
        return self._scorers[sample.subset].right_reply(sample)

    def score(self, attempt: Attempt) -> Score:
        return next(self.score_all([attempt]))

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        for subset, own in itertools.groupby(attempts, key=lambda attempt: attempt.sample.subset):
            for score in self._scorers[subset].score_all(own):
                if score.values and not self._alike:
                    score = replace(score, values={"score": next(iter(score.values.values()))}, counts={})
                yield score
