"""Scorers in order. A reply is right if any of them gives it full marks."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic import Field, field_validator

from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.scoring import open_scorer
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.spec import Section


class CascadeSettings(Section):
    steps: list[PlannedScorer] = Field(min_length=2)
    parallel: bool = False
    """Every step sees every reply, also those that an earlier one accepted."""

    @field_validator("steps")
    @classmethod
    def _accept_or_not(cls, steps: list[PlannedScorer]) -> list[PlannedScorer]:
        for step in steps:
            if not step.traits.can_be_step:
                raise ValueError(f"{step.name} does not accept or reject one reply by itself, so it cannot be a step")
        return steps


class CascadeScorer(Scorer):
    Settings = CascadeSettings

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self._steps = [open_scorer(step) for step in self.settings.steps]
        self.traits = ScorerTraits(can_be_step=False, cascade_judges=tuple(step.uses_judge for step in self._steps))
        self.reads_row = any(step.reads_row for step in self._steps)
        self.needs_reference = any(step.needs_reference for step in self._steps)

    def parts(self) -> Sequence[Scorer]:
        return self._steps

    def objection(self, sample: Sample) -> str | None:
        return next(filter(None, (step.objection(sample) for step in self._steps)), None)

    def require_tools(self, samples: Sequence[Sample]) -> None:
        for step in self._steps:
            step.require_tools(samples)

    def right_reply(self, sample: Sample) -> str | None:
        return self._steps[0].right_reply(sample)

    def score(self, attempt: Attempt) -> Score:
        return next(self.score_all([attempt]))

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        attempts = list(attempts)
        seen: list[list[Score]] = [[] for _ in attempts]
        for step in self._steps:
            open_ = [at for at, scores in enumerate(seen) if not any(map(self._settles, scores))]
            for at, score in zip(open_, step.score_all([attempts[at] for at in open_]), strict=True):
                seen[at].append(score)
        return map(self._combined, seen)

    def _settles(self, score: Score) -> bool:
        return score.error is not None or (_accepts(score) and not self.settings.parallel)

    def _combined(self, scores: list[Score]) -> Score:
        judgments = [judgment for score in scores for judgment in score.judgments]
        if scores[-1].error is not None:
            return Score(error=scores[-1].error, judgments=judgments)
        accepted = [_accepts(score) for score in scores]
        return Score(
            extracted=next((score.extracted for score in scores if score.extracted is not None), None),
            values={"accuracy": float(any(accepted))} if any(score.values for score in scores) else {},
            note=None if any(accepted) else next(filter(None, (score.note for score in scores)), None),
            judgments=judgments,
            steps=[[*accepted, *[None] * (len(self._steps) - len(scores))]],
        )


def _accepts(score: Score) -> bool:
    return score.primary >= 1
