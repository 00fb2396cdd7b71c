"""Translation: sacreBLEU's BLEU and chrF. A sample shows its sentence score, and a total is the corpus score."""

from collections.abc import Sequence
from typing import Any, Literal

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.answers.words import is_chinese
from airflow_compass.scoring.base import Attempt, Counts, Score, Scorer, references
from airflow_compass.spec import Section

_ALL_REFERENCES = "bleu_all_references"


class BleuSettings(Section):
    tokenize: Literal["13a", "zh", "intl", "char", "none"] = "13a"
    """sacreBLEU's tokenizer. Chinese needs zh."""
    first_reference: bool = False
    """Score against the first reference alone, and report BLEU against all of them as bleu_all_references."""


class BleuScorer(Scorer):
    """Counts each reply's n-grams, from whose sums the corpus scores are made."""

    Settings = BleuSettings
    settings: BleuSettings

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self.declared_metrics = (Metric(name="bleu", total="bleu"), Metric(name="chrf", total="chrf"))
        bleu = BLEU(tokenize=self.settings.tokenize, effective_order=True)
        self._measures: dict[str, Any] = {"bleu": bleu, "chrf": CHRF()}
        if self.settings.first_reference:
            self.declared_metrics += (Metric(name=_ALL_REFERENCES, total="bleu"),)
            self._measures[_ALL_REFERENCES] = bleu

    def objection(self, sample: Sample) -> str | None:
        if self.settings.tokenize == "13a" and is_chinese(str(references(sample)[0])):
            return "the reference is Chinese, so set scorer: {bleu: {tokenize: zh}}"
        return None

    def score(self, attempt: Attempt) -> Score:
        text = " ".join(attempt.reply.text.split())
        counts = self._counts(text, attempt.sample)
        values = {
            name: min(measure._compute_score_from_stats(counts[name]).score / 100, 1.0)
            for name, measure in self._measures.items()
        }
        return Score(text, values, graded=True, counts=counts)

    def counts_without_answer(self, sample: Sample) -> Counts:
        return self._counts("", sample)

    def _counts(self, text: str, sample: Sample) -> Counts:
        all_references = [[str(reference)] for reference in references(sample)]
        counts = {}
        for name, measure in self._measures.items():
            first_only = self.settings.first_reference and name != _ALL_REFERENCES
            compared = all_references[:1] if first_only else all_references
            # sacreBLEU has no public way to a sentence's statistics; its own significance tests take this one.
            [counts[name]] = measure._extract_corpus_statistics([text], compared)
        return counts


def corpus_score(metric: Metric, sums: Sequence[float]) -> float:
    """Return corpus BLEU or chrF, from 0 to 100, given the sums of the samples' counts."""
    measure = CHRF() if metric.total == "chrf" else BLEU()
    return min(float(measure._compute_score_from_stats([round(total) for total in sums]).score), 100.0)
