"""Summaries: the F-measures of ROUGE-1, ROUGE-2 and ROUGE-L, against the best reference."""

import re

from rouge_score import rouge_scorer, tokenizers  # type: ignore[import-untyped]

from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.answers.words import split_words, without_punctuation
from airflow_compass.scoring.base import Attempt, Score, Scorer, references

_METRICS = ("rouge1", "rouge2", "rougeL")
_BEYOND_LATIN = re.compile(r"[^\W\x00-\u024f]")


class _AnyScriptTokenizer:
    """rouge-score drops every letter outside a to z, which would leave nothing of a Chinese or Russian text."""

    def __init__(self) -> None:
        self._english = tokenizers.DefaultTokenizer(use_stemmer=True)

    def tokenize(self, text: str) -> list[str]:
        tokens = []
        for word in split_words(text):
            if _BEYOND_LATIN.search(word):
                tokens.append(without_punctuation(word).casefold())
            else:
                tokens += self._english.tokenize(word)
        return tokens


_ROUGE = rouge_scorer.RougeScorer(_METRICS, tokenizer=_AnyScriptTokenizer())


class RougeScorer(Scorer):
    """Compares the whole reply with the references."""

    declared_metrics = tuple(Metric(name=name) for name in _METRICS)

    def score(self, attempt: Attempt) -> Score:
        text = attempt.reply.text.strip()
        return Score(text, rouge(text, [str(reference) for reference in references(attempt.sample)]), graded=True)


def rouge(text: str, accepted: list[str]) -> dict[str, float]:
    """Return each metric's F-measure against the reference that suits it best."""
    results = _ROUGE.score_multi(accepted, text)
    return {name: float(results[name].fmeasure) for name in _METRICS}
