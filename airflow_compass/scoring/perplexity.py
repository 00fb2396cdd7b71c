"""Perplexity: how well a model predicts a whole text."""

import math

from airflow_compass.records import Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring.base import Attempt, Score, Scorer


class PerplexityScorer(Scorer):
    """Sums the loss. A sample's values are the geometric-mean probability of a token and of a byte, from 0 to 1."""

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
        loss = -text.logprob * text.tokens
        lengths = {"perplexity": text.tokens, "bits_per_byte": len(str(attempt.reply.prompt).encode())}
        return Score(
            values={name: math.exp(-loss / length) for name, length in lengths.items()},
            graded=True,
            counts={name: [loss, length] for name, length in lengths.items()},
        )
