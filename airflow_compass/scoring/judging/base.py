"""What the scorers that ask a judge share."""

import itertools
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

from airflow_compass.errors import InputError
from airflow_compass.records import Judgment, Sample
from airflow_compass.scoring.base import Attempt, Judge, Query, Score, Scorer
from airflow_compass.scoring.judging.prompting import Prompt
from airflow_compass.spec import Section
from airflow_compass.spec.base import Text


class JudgingSettings(Section):
    rubric: Text | None = None
    """What a good reply is, with {column} fields."""
    prompt: Prompt | None = None
    """In place of the built-in prompt."""
    pattern: re.Pattern[str] | None = None
    """Marks the verdict by its last match's first group, where the prompt asks for another form."""


class JudgingScorer(Scorer):
    reads_row = True
    _judge: Judge | None = None

    @property
    def uses_judge(self) -> bool:
        return True

    def consult(self, judge: Judge) -> None:
        self._judge = judge

    def right_reply(self, sample: Sample) -> None:
        return None

    @abstractmethod
    def queries(self, attempt: Attempt) -> list[Query]: ...

    @abstractmethod
    def score_from(self, attempt: Attempt, verdicts: list[str]) -> Score: ...

    def score(self, attempt: Attempt) -> Score:
        return next(self.score_all([attempt]))

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        attempts = list(attempts)
        asked = [self.queries(attempt) for attempt in attempts]
        if self._judge is None and any(asked):
            raise InputError("This scorer needs a judge. Add one to the spec: judge: {backend: ..., model: ...}.")
        judgments = iter(self._judge([query for queries in asked for query in queries]) if self._judge else ())
        for attempt, queries in zip(attempts, asked, strict=True):
            yield self._score(attempt, list(itertools.islice(judgments, len(queries))))

    def _score(self, attempt: Attempt, judgments: list[Judgment]) -> Score:
        if failed := [own for own in judgments if own.verdict is None]:
            return Score(error=failed[0].error, judgments=judgments)
        return replace(self.score_from(attempt, [own.verdict or "" for own in judgments]), judgments=judgments)
