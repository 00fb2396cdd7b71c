"""Translation: sacreBLEU's BLEU and chrF. A sample shows its sentence score, and a total is the corpus score."""

from collections.abc import Sequence
from typing import Any, Literal

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.base import Attempt, Score, Scorer, references
from airflow_compass.scoring.words import is_chinese
from airflow_compass.spec import Section


class BleuSettings(Section):
    tokenize: Literal["13a", "zh", "intl", "char", "none"] = "13a"
    """sacreBLEU's tokenizer. Chinese needs zh."""
    first_reference: bool = False
    """Score against the first reference alone, and report BLEU against all of them as bleu_all_references."""


class BleuScorer(Scorer):
    Settings = BleuSettings

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self.declared_metrics = (Metric(name="bleu", total="bleu"), Metric(name="chrf", total="chrf"))
        if self.settings.first_reference:
            self.declared_metrics += (Metric(name="bleu_all_references", total="bleu"),)
        bleu = BLEU(tokenize=self.settings.tokenize, effective_order=True)
        self._measures: dict[str, Any] = {name: CHRF() if name == "chrf" else bleu for name in self.metrics}

    def objection(self, sample: Sample) -> str | None:
        unspaced = self.settings.tokenize == "13a" and is_chinese(str(references(sample)[0]))
        return "the reference is Chinese, so set scorer: {bleu: {tokenize: zh}}" if unspaced else None

    def score(self, attempt: Attempt) -> Score:
        text = " ".join(attempt.reply.text.split())
        counts = self._counts(text, attempt.sample)
        values = {
            name: min(measure._compute_score_from_stats(counts[name]).score / 100, 1.0)
            for name, measure in self._measures.items()
        }
        return Score(text, values, graded=True, counts=counts)

    def counts_without_answer(self, sample: Sample) -> dict[str, list[float]]:
        return self._counts("", sample)

    def _counts(self, text: str, sample: Sample) -> dict[str, list[float]]:
        every = [[str(reference)] for reference in references(sample)]
        own = every[:1] if self.settings.first_reference else every
        # sacreBLEU has no public way to a sentence's statistics; its own significance tests take this one.
        return {
            name: measure._extract_corpus_statistics([text], every if name.endswith("references") else own)[0]
            for name, measure in self._measures.items()
        }


def corpus_score(metric: str, totals: Sequence[float]) -> float:
    measure = CHRF() if metric == "chrf" else BLEU()
    return min(float(measure._compute_score_from_stats([round(total) for total in totals]).score), 100.0)
