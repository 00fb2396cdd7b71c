"""Numbers: the value that a reply states as its answer, or else the one it ends on."""

from fractions import Fraction

from pydantic import Field

from airflow_compass.records import Sample
from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.scoring.answers.numbers import extract_number, parse_number
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy, references
from airflow_compass.spec import Section


class NumberSettings(Section):
    tolerance: float = Field(0, ge=0)
    """The largest absolute difference that counts as equal."""
    relative_tolerance: float = Field(0, ge=0)
    """The same, as a share of the reference."""


class NumberScorer(Scorer):
    """Compares the reply's number with the reference by exact value, or within a tolerance."""

    Settings = NumberSettings
    settings: NumberSettings
    traits = ScorerTraits(quick=True)

    def objection(self, sample: Sample) -> str | None:
        for reference in references(sample):
            if parse_number(str(reference)) is None:
                return f"the reference {reference!r} is no number. Write it like 1234.5, or use another scorer"
        return None

    def right_reply(self, sample: Sample) -> str:
        return f"The answer is {references(sample)[0]}."

    def score(self, attempt: Attempt) -> Score:
        extracted = extract_number(attempt.reply.text, cut_off=attempt.reply.cut_off)
        value = parse_number(extracted or "")
        accepted = [parse_number(str(reference)) for reference in references(attempt.sample)]
        return accuracy(extracted, correct=any(self._equal(value, reference) for reference in accepted))

    def _equal(self, value: Fraction | None, reference: Fraction | None) -> bool:
        if value is None or reference is None:
            return False
        absolute, relative = self.settings.tolerance, self.settings.relative_tolerance
        if not absolute and not relative:
            return value == reference
        # Through text, so that 0.1 is a tenth and not the float nearest to it.
        return abs(value - reference) <= max(Fraction(str(absolute)), Fraction(str(relative)) * abs(reference))
