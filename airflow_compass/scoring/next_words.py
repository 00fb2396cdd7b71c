"""Text completion, as in LAMBADA: whether the reference is what the model would write next."""

import re

from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers.words import without_punctuation
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy, references


class NextWordsScorer(Scorer):
    """Compares the first words that a model wrote, or asks whether the reference is its greedy continuation."""

    VERSION = 2
    traits = ScorerTraits(needs_greedy=True)
    methods = ("gen", "loglikelihood")

    def score(self, attempt: Attempt) -> Score:
        if not attempt.reply.options:
            expected = _words(str(references(attempt.sample)[0]))
            written = _words(markup.without_latex(markup.plain(attempt.reply.text)))[: len(expected)]
            return accuracy(" ".join(written) or None, correct=written == expected)
        [option] = attempt.reply.options
        if option.greedy is None:
            return Score(error="The backend did not say whether the continuation is the greedy one.")
        return Score(values={"accuracy": float(option.greedy)})


def _words(text: str) -> list[str]:
    return without_punctuation(re.sub(r"['’]s\b|[-—\n]", " ", text)).split()
