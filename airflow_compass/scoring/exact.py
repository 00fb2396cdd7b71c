"""Exact match: of the whole reply, of the answer that it states, or of words within it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from airflow_compass.records import LETTERS, Sample
from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.scoring.answers import prose
from airflow_compass.scoring.answers.choices import extract_choice
from airflow_compass.scoring.answers.stated import stated_answer, strip_markup
from airflow_compass.scoring.answers.words import split_words, without_punctuation
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy, references
from airflow_compass.spec import Section

_OPTION = re.compile(r"\(([A-Z])\)")
_LISTED_OPTION = re.compile(r"^\(([A-Z])\) *(.*)$", re.M)
# Any punctuation but a number's sign, decimal point and thousands separator.
_WORD_BREAK = re.compile(r"[^\w\s.,-]|[.,-](?!\w)|(?<=\D)[.,]|(?<=\w)-")


class ExactSettings(Section):
    read: Literal["whole", "stated", "anywhere"] = "whole"
    """What must equal the reference: the whole reply, the answer that it states last, or any run of its words."""
    ignore_case: bool = False
    ignore_punctuation: bool = False


class ExactScorer(Scorer):
    """Compares text with the reference, character by character."""

    Settings = ExactSettings
    settings: ExactSettings
    traits = ScorerTraits(quick=True, matches_text=True)

    def right_reply(self, sample: Sample) -> str:
        reference = str(references(sample)[0])
        return f"So the answer is {reference}." if self.settings.read == "stated" else reference

    def score(self, attempt: Attempt) -> Score:
        accepted = [str(reference) for reference in references(attempt.sample)]
        if self.settings.read == "stated":
            return self._score_stated_answer(attempt, accepted)
        reply = attempt.reply.text.strip()
        if self.settings.read == "anywhere":
            return accuracy(reply, correct=self._contains_any(reply, accepted))
        return accuracy(reply, correct=self._normalise(reply) in map(self._normalise, accepted))

    def _score_stated_answer(self, attempt: Attempt, accepted: Sequence[str]) -> Score:
        answer = prose.final_answer(attempt.reply.text, stated_answer)
        if not answer:
            return Score()
        if _OPTION.fullmatch(accepted[0]):
            option = _named_option(answer, question=attempt.sample.question[-1]["content"])
            return accuracy(option, correct=option == accepted[0])
        accepted = [self._normalise_spacing(strip_markup(reference)) for reference in accepted]
        return accuracy(answer, correct=self._normalise_spacing(answer) in accepted)

    def _contains_any(self, reply: str, accepted: Sequence[str]) -> bool:
        words = self._spaced_words(prose.before_next_question(reply))
        return any(phrase.strip() and phrase in words for phrase in map(self._spaced_words, accepted))

    def _spaced_words(self, text: str) -> str:
        """Put one space around each word, so that a search for a phrase finds only whole words."""
        words = split_words(_WORD_BREAK.sub(" ", text))
        return f" {self._normalise(' '.join(words))} "

    def _normalise_spacing(self, text: str) -> str:
        return " ".join(self._normalise(text).replace(", ", ",").split())

    def _normalise(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text).replace("\r\n", "\n")
        if self.settings.ignore_punctuation:
            text = without_punctuation(text)
        if self.settings.ignore_case:
            text = text.casefold()
        return text.strip()


def _named_option(answer: str, question: str) -> str | None:
    """Return the option, as "(B)", that an answer names by letter or by text, where the question lists them so."""
    listed = dict(_LISTED_OPTION.findall(question))
    choices = [listed.get(letter) or f"option {letter}" for letter in LETTERS]
    letter = extract_choice(f"The answer is {answer}", choices)
    return f"({letter})" if letter else None
