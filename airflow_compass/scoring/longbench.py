"""LongBench's measures, one for each kind of task."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

from airflow_compass.records import Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.answers.words import normal_words
from airflow_compass.scoring.base import Attempt, Score, Scorer, references
from airflow_compass.scoring.f1 import word_f1
from airflow_compass.spec import Section


class LongBenchSettings(Section):
    measure: Literal["f1", "rouge", "class", "number", "code"]
    first_line: bool = False
    """Read only the reply's first line."""


class LongBenchScorer(Scorer):
    """Applies one of the measures, against the best reference."""

    Settings = LongBenchSettings
    settings: LongBenchSettings
    declared_metrics = (Metric(name="score"),)
    reads_row = True

    def score(self, attempt: Attempt) -> Score:
        text = attempt.reply.text.lstrip("\n")
        if self.settings.first_line:
            text = text.partition("\n")[0]
        best = max(self._measure(text, str(reference), attempt.sample) for reference in references(attempt.sample))
        return Score(text.strip(), {"score": best}, graded=True)

    def _measure(self, text: str, reference: str, sample: Sample) -> float:
        match self.settings.measure:
            case "f1":
                return word_f1(normal_words(text), normal_words(reference))
            case "rouge":
                # It is slow to import, and few tasks need it.
                from airflow_compass.scoring.rouge import rouge

                return rouge(text, [reference])["rougeL"]
            case "class":
                return _class_score(text, reference, sample.row["all_classes"])
            case "number":
                return _share_of_right_numbers(text, reference)
            case "code":
                return _code_similarity(text, reference)


def _class_score(text: str, reference: str, classes: Sequence[str]) -> float:
    """Naming the right class earns a point, which is shared with each wrong class that is named too."""
    mentioned = [name for name in classes if name in text]
    if reference not in mentioned:
        return 0.0
    wrong = [name for name in mentioned if name not in reference]
    return 1 / (1 + len(wrong))


def _share_of_right_numbers(text: str, reference: str) -> float:
    numbers, right_number = re.findall(r"\d+", text), re.findall(r"\d+", reference)[0]
    return numbers.count(right_number) / len(numbers) if numbers else 0.0


def _code_similarity(text: str, reference: str) -> float:
    """Compare the first line that is neither a fence nor a comment."""
    line = next((line for line in text.split("\n") if not re.search("`|#|//", line)), "")
    matcher = SequenceMatcher(None, line, reference)
    # A line that is hundreds of times too long is slow to match, and its length alone makes it round to 0.
    return round(matcher.ratio(), 2) if round(matcher.real_quick_ratio(), 2) else 0.0
