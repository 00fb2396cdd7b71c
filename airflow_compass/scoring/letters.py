"""Exam questions with several parts, or with several right options, marked in points.

The reference has an item for each part, such as ["C", "A"], or ["BD"] for one part with two right options.
A part is worth the row's `points`, or one.
"""

import re
from collections.abc import Sequence

from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring.answers import prose
from airflow_compass.scoring.answers.letters import extract_letter_per_part, extract_letters
from airflow_compass.scoring.base import Attempt, Counts, Score, Scorer, references
from airflow_compass.spec import Section


class LettersSettings(Section):
    several: bool = False
    """A question may have several right options, and all must be named."""
    half_for_some: bool = False
    """Naming some of them, and no wrong one, earns half the points."""
    last_letter: bool = False
    """GAOKAO-Bench's rule: a single answer is the reply's last capital from A to D, even in a hedge.

    The score without that leniency is reported as committed_score.
    """


class LettersScorer(Scorer):
    """Marks each part of a question. A dataset's score is the share of all its points that were earned."""

    Settings = LettersSettings
    settings: LettersSettings
    traits = ScorerTraits(needs_whole_reply=True)
    reads_row = True

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        names = ["score", "committed_score"] if self.settings.last_letter else ["score"]
        self.declared_metrics = tuple(Metric(name=name, total="ratio") for name in names)

    def objection(self, sample: Sample) -> str | None:
        if all(re.fullmatch("[A-H]+", str(part)) for part in references(sample)):
            return None
        return f"the reference {sample.reference!r} must be letters from A to H"

    def right_reply(self, sample: Sample) -> str:
        return "Answer: " + " ".join(references(sample))

    def counts_without_answer(self, sample: Sample) -> Counts:
        return {name: [0.0, _points(sample)] for name in self.metrics}

    def score(self, attempt: Attempt) -> Score:
        parts = references(attempt.sample)
        reply = prose.before_next_question(attempt.reply.text)
        answers = committed_answers = self._read(reply, parts)
        if self.settings.last_letter and len(parts) == 1 and not self._allows_several(parts[0]):
            answers = re.findall("[A-D]", reply)[-1:]
        if not answers:
            return Score()
        shares = {"score": self._share_earned(answers, parts)}
        if self.settings.last_letter:
            shares["committed_score"] = self._share_earned(committed_answers, parts)
        points = _points(attempt.sample)
        counts = {name: [share * points, points] for name, share in shares.items()}
        return Score(" ".join(answers), shares, graded=0 < shares["score"] < 1, counts=counts)

    def _read(self, reply: str, parts: Sequence[str]) -> list[str]:
        """Return the reply's letters for each part, or nothing."""
        if len(parts) > 1:
            return extract_letter_per_part(reply, len(parts))
        letters = extract_letters(reply, several=self._allows_several(parts[0]))
        return [letters] if letters else []

    def _allows_several(self, right_letters: str) -> bool:
        return self.settings.several or self.settings.half_for_some or len(right_letters) > 1

    def _share_earned(self, answers: Sequence[str], parts: Sequence[str]) -> float:
        earned = 0.0
        for letters, right_letters in zip(answers, parts, strict=False):
            if set(letters) == set(right_letters):
                earned += 1
            elif self.settings.half_for_some and set(letters) < set(right_letters):
                earned += 0.5
        return earned / len(parts)


def _points(sample: Sample) -> float:
    return float(sample.row.get("points", 1)) * len(references(sample))
