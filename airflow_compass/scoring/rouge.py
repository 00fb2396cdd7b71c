"""Summaries: the F-measures of ROUGE-1, ROUGE-2 and ROUGE-L, against the best reference."""

import re
from collections import defaultdict
from functools import lru_cache

from rouge_score import rouge_scorer, scoring, tokenizers  # type: ignore[import-untyped]

from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.answers.words import split_words, without_punctuation
from airflow_compass.scoring.base import Attempt, Score, Scorer, references

_METRICS = ("rouge1", "rouge2", "rougeL")
_BEYOND_LATIN = re.compile(r"[^\W\x00-\u024f]")


class _AnyScriptTokenizer:
    """rouge-score drops every letter outside a to z, which would leave nothing of a Chinese or Russian text."""

    def __init__(self) -> None:
        # Stemming is slow, and most words recur.
        self._english = lru_cache(maxsize=2**16)(tokenizers.DefaultTokenizer(use_stemmer=True).tokenize)

    def tokenize(self, text: str) -> list[str]:
        tokens = []
        for word in split_words(text):
            if _BEYOND_LATIN.search(word):
                tokens.append(without_punctuation(word).casefold())
            else:
                tokens += self._english(word)
        return tokens


_TOKENIZER = _AnyScriptTokenizer()
_ROUGE_N = rouge_scorer.RougeScorer(("rouge1", "rouge2"), tokenizer=_TOKENIZER)


class RougeScorer(Scorer):
    """Compares the whole reply with the references."""

    declared_metrics = tuple(Metric(name=name) for name in _METRICS)

    def score(self, attempt: Attempt) -> Score:
        text = attempt.reply.text.strip()
        return Score(text, rouge(text, [str(reference) for reference in references(attempt.sample)]), graded=True)


def rouge(text: str, accepted: list[str]) -> dict[str, float]:
    """Return each metric's F-measure against the reference that suits it best."""
    values = {name: float(result.fmeasure) for name, result in _ROUGE_N.score_multi(accepted, text).items()}
    tokens = _TOKENIZER.tokenize(text)
    return values | {"rougeL": max(_rouge_l(tokens, _TOKENIZER.tokenize(reference)) for reference in accepted)}


def _rouge_l(tokens: list[str], reference: list[str]) -> float:
    """Return the F-measure of the longest common subsequence.

    rouge-score fills a whole table for it, which takes minutes and gigabytes for a looping reply. Here a row of that
    table is one integer, with a bit for each token of the reference that is 0 where the row steps up.
    """
    if not tokens or not reference:
        return 0.0
    positions: dict[str, int] = defaultdict(int)
    for position, token in enumerate(reference):
        positions[token] |= 1 << position
    row = all_ones = (1 << len(reference)) - 1
    for token in tokens:
        matches = row & positions.get(token, 0)
        row = ((row + matches) | (row - matches)) & all_ones
    length = len(reference) - row.bit_count()
    return float(scoring.fmeasure(length / len(tokens), length / len(reference)))
