"""Short answers: the overlap of words and exact match, normalised as SQuAD does, against the best reference."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from airflow_compass.records import PlannedScorer
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring import prose
from airflow_compass.scoring.base import Attempt, Score, Scorer, references
from airflow_compass.scoring.words import split_words
from airflow_compass.spec import Section

_PUNCTUATION = str.maketrans("", "", string.punctuation + "，。、；：？！（）《》〈〉「」『』【】…·～«»¿¡।؟،")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_LEAD = re.compile(r"^[\s*#]*(?:(?:the )?(?:final )?answer(?: is\b[*:]*|\**:)|答案(?:是|为)?[:：]|答案[是为])", re.I)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


class F1Settings(Section):
    exact_first: bool = False
    """Make exact_match the primary metric."""
    numbers: bool = False
    """As DROP does: compare numbers by value, and give nothing to an answer that has none of the reference's."""


class F1Scorer(Scorer):
    Settings = F1Settings
    traits = ScorerTraits(quick=True)

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        names = ("exact_match", "f1") if self.settings.exact_first else ("f1", "exact_match")
        self.declared_metrics = tuple(Metric(name=name) for name in names)

    def score(self, attempt: Attempt) -> Score:
        answer = _LEAD.sub("", prose.own_part(attempt.reply.text)).strip()
        split = _words_and_numbers if self.settings.numbers else normal_words
        words, accepted = split(answer), [split(str(reference)) for reference in references(attempt.sample)]
        # A reference such as "A+" has no words left, and must not be met by just any wordless reply.
        exact = (
            words in accepted
            if words
            else answer.casefold() in (str(own).casefold() for own in references(attempt.sample))
        )
        if self.settings.numbers:
            accepted = [own for own in accepted if not _numbers(own) or _numbers(own) & _numbers(words)]
        values = {"exact_match": float(exact), "f1": max([float(exact), *(overlap(words, own) for own in accepted)])}
        return Score(answer, {name: values[name] for name in self.metrics or ()}, graded=not self.settings.exact_first)


def normal_words(text: str) -> list[str]:
    return split_words(_ARTICLE.sub(" ", text.lower().translate(_PUNCTUATION)))


def overlap(words: Sequence[str], reference: Sequence[str]) -> float:
    shared = (Counter(words) & Counter(reference)).total()
    return 2 * shared / (len(words) + len(reference)) if shared else 0.0


def _words_and_numbers(text: str) -> list[str]:
    words = []
    for part in re.split(r"\s+|(?<=\w)-", text):
        number = part.strip("*$%()").rstrip(".,%*").replace(",", "")
        words += [repr(float(number))] if _NUMBER.fullmatch(number) else normal_words(part)
    return words


def _numbers(words: Sequence[str]) -> set[str]:
    return set(filter(_NUMBER.fullmatch, words))
