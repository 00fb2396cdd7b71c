"""Mathematical answers: the one that a reply ends on, compared with the reference by Math-Verify."""

import contextlib
import re
from collections.abc import Iterable, Iterator

from pydantic import Field

from airflow_compass.errors import UnavailableError
from airflow_compass.records import Sample
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy, references
from airflow_compass.scoring.maths.comparer import Comparer
from airflow_compass.scoring.maths.extraction import extract_expression
from airflow_compass.scoring.number import parse_number
from airflow_compass.spec import Section


class MathSettings(Section):
    timeout: int = Field(5, ge=1)
    """Seconds of processor time for one comparison. An answer that needs more is wrong."""
    relative_tolerance: float = Field(0, ge=0)
    """The largest difference between numbers that counts as equal, as a share of the reference."""
    pattern: re.Pattern[str] | None = None
    """Marks the answer by its last match's first group, where the prompt asks for another form than a box."""


class MathScorer(Scorer):
    Settings = MathSettings

    def right_reply(self, sample: Sample) -> str:
        return f"The answer is \\boxed{{{references(sample)[0]}}}."

    def score(self, attempt: Attempt) -> Score:
        [score] = self.score_all([attempt])
        return score

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        with contextlib.closing(Comparer(self.settings.timeout, self.settings.relative_tolerance)) as comparer:
            for attempt in attempts:
                yield self._score(attempt, comparer)

    def _score(self, attempt: Attempt, comparer: Comparer) -> Score:
        marked = list(self.settings.pattern.finditer(attempt.reply.text)) if self.settings.pattern else []
        answer = (
            marked[-1][min(1, marked[-1].re.groups)]
            if marked
            else extract_expression(attempt.reply.text, cut_off=attempt.reply.cut_off)
        )
        if answer is None:
            return Score()
        try:
            correct = any(self._equal(answer, str(own).strip(), comparer) for own in references(attempt.sample))
        except TimeoutError:
            return Score(answer, {"accuracy": 0.0}, note=f"The comparison timed out after {self.settings.timeout} s.")
        except UnavailableError as error:
            return Score(error=str(error))
        return accuracy(answer, correct=correct)

    def _equal(self, answer: str, reference: str, comparer: Comparer) -> bool:
        if answer.split() == reference.split():
            return True
        if answer.isdecimal() and reference.isdecimal() and not self.settings.relative_tolerance:
            return parse_number(answer) is not None and parse_number(answer) == parse_number(reference)
        return comparer.equal(answer, reference)
