"""Runs that an earlier version of a scorer has scored."""

import contextlib

import pytest

from airflow_compass.scoring.base import Score
from airflow_compass.scoring.judging.grading import JudgeScorer
from airflow_compass.scoring.number import NumberScorer


@contextlib.contextmanager
def earlier_release():
    """Its number scorer misses a bare right answer to each question with an odd index."""
    score = NumberScorer.score

    def faulty_score(self, attempt):
        is_missed = attempt.sample.index % 2 and attempt.reply.text == "1"
        return Score("0", {"accuracy": 0.0}) if is_missed else score(self, attempt)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NumberScorer, "score", faulty_score)
        patch.setattr(NumberScorer, "VERSION", 0)
        patch.setattr(JudgeScorer, "VERSION", 0)
        yield
