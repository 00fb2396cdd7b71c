"""Exact match: of the whole reply, of the answer that it states, or of words within it."""

import re
import unicodedata
from typing import Literal

from airflow_compass.records import LETTERS, Sample
from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.scoring import prose
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy, references
from airflow_compass.scoring.choice import extract_choice
from airflow_compass.scoring.stated import bare, stated_answer
from airflow_compass.scoring.words import split_words, without_punctuation
from airflow_compass.spec import Section

_OPTION = re.compile(r"\(([A-Z])\)")
_LISTED_OPTION = re.compile(r"^\(([A-Z])\) *(.*)$", re.M)


class ExactSettings(Section):
    read: Literal["whole", "stated", "anywhere"] = "whole"
    """What must equal the reference: the whole reply, the answer that it states last, or any run of its words."""
    ignore_case: bool = False
    ignore_punctuation: bool = False


class ExactScorer(Scorer):
    Settings = ExactSettings
    traits = ScorerTraits(quick=True, matches_text=True)

    def right_reply(self, sample: Sample) -> str:
        reference = str(references(sample)[0])
        return f"So the answer is {reference}." if self.settings.read == "stated" else reference

    def score(self, attempt: Attempt) -> Score:
        answer, accepted = attempt.reply.text.strip(), [str(reference) for reference in references(attempt.sample)]
        if self.settings.read == "stated":
            return self._stated(attempt, accepted)
        if self.settings.read == "anywhere":
            words = self._spaced(prose.own_part(answer))
            return accuracy(answer, correct=any(own.strip() and own in words for own in map(self._spaced, accepted)))
        return accuracy(answer, correct=self._normal(answer) in map(self._normal, accepted))

    def _stated(self, attempt: Attempt, accepted: list[str]) -> Score:
        answer = prose.final_answer(attempt.reply.text, stated_answer)
        if answer and (option := _OPTION.fullmatch(accepted[0])):
            listed = dict(_LISTED_OPTION.findall(attempt.sample.question[-1]["content"]))
            choices = [listed.get(letter) or f"option {letter}" for letter in LETTERS]
            letter = extract_choice(f"The answer is {answer}", choices)
            return accuracy(letter and f"({letter})", correct=letter == option[1])
        return accuracy(answer, correct=self._tight(answer or "") in (self._tight(bare(own)) for own in accepted))

    def _tight(self, text: str) -> str:
        return " ".join(self._normal(text).replace(", ", ",").split())

    def _spaced(self, text: str) -> str:
        words = split_words(re.sub(r"[^\w\s.,-]|[.,-](?!\w)|(?<=\D)[.,]|(?<=\w)-", " ", text))
        return f" {self._normal(' '.join(words))} "

    def _normal(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text).replace("\r\n", "\n")
        if self.settings.ignore_punctuation:
            text = without_punctuation(text)
        return (text.casefold() if self.settings.ignore_case else text).strip()
