"""How well a model predicts given text: all of it, or its last words."""

import math
import re

from airflow_compass.records import Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring import prose
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy, references
from airflow_compass.scoring.words import without_punctuation


class PerplexityScorer(Scorer):
    """A sample's scores are the geometric-mean probability of a token and of a byte, which lie from 0 to 1."""

    declared_metrics = (
        Metric(name="perplexity", higher_is_better=False, bounded=False, total="perplexity"),
        Metric(name="bits_per_byte", higher_is_better=False, bounded=False, total="bits_per_byte"),
    )
    traits = ScorerTraits(can_be_step=False)
    methods = ("ppl",)
    needs_reference = False

    def right_reply(self, sample: Sample) -> None:
        return None

    def score(self, attempt: Attempt) -> Score:
        [text] = attempt.reply.options
        loss, size = -text.logprob * text.tokens, len(str(attempt.reply.prompt).encode())
        counts = {"perplexity": [loss, text.tokens], "bits_per_byte": [loss, size]}
        return Score(
            values={name: math.exp(-loss / own[1]) for name, own in counts.items()}, graded=True, counts=counts
        )


class NextWordsScorer(Scorer):
    """Right if the reference is what the model would write next."""

    traits = ScorerTraits(needs_greedy=True)
    methods = ("gen", "loglikelihood")

    def score(self, attempt: Attempt) -> Score:
        if not attempt.reply.options:
            expected = _words(str(references(attempt.sample)[0]))
            written = _words(prose.plain(attempt.reply.text))[: len(expected)]
            return accuracy(" ".join(written) or None, correct=written == expected)
        [option] = attempt.reply.options
        if option.greedy is None:
            return Score(error="The backend did not say whether the continuation is the greedy one.")
        return Score(values={"accuracy": float(option.greedy)})


def _words(text: str) -> list[str]:
    return without_punctuation(re.sub(r"['’]s\b|[-—\n]", " ", text)).split()
