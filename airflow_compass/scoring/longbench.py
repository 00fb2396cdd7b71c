"""LongBench's measures, one for each kind of task."""

import re
from difflib import SequenceMatcher
from typing import Literal

from airflow_compass.records import Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.base import Attempt, Score, Scorer, references
from airflow_compass.scoring.f1 import normal_words, overlap
from airflow_compass.spec import Section


class LongBenchSettings(Section):
    measure: Literal["f1", "rouge", "class", "number", "code"]
    first_line: bool = False


class LongBenchScorer(Scorer):
    Settings = LongBenchSettings
    declared_metrics = (Metric(name="score"),)
    reads_row = True

    def score(self, attempt: Attempt) -> Score:
        text = attempt.reply.text.lstrip("\n")
        text = text.partition("\n")[0] if self.settings.first_line else text
        best = max(self._measure(text, str(own), attempt.sample) for own in references(attempt.sample))
        return Score(text.strip(), {"score": best}, graded=True)

    def _measure(self, text: str, reference: str, sample: Sample) -> float:
        match self.settings.measure:
            case "f1":
                return overlap(normal_words(text), normal_words(reference))
            case "rouge":
                from airflow_compass.scoring.rouge import rouge

                return rouge(text, [reference])["rougeL"]
            case "class":
                named = [name for name in sample.row["all_classes"] if name in text]
                rivals = [name for name in named if name not in reference]
                return (reference in named) / (1 + len(rivals))
            case "number":
                numbers = re.findall(r"\d+", text)
                return numbers.count(re.findall(r"\d+", reference)[0]) / max(len(numbers), 1)
        line = next((line for line in text.split("\n") if not re.search("`|#|//", line)), "")
        return round(SequenceMatcher(None, line, reference).ratio(), 2)
