"""What a question itself tells the reader about its answer."""

import re
from functools import cached_property

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.words import stem

_SENTENCE = re.compile(r"(?:[^.?!。\n]|\.(?=\S))+[.?!。]?")
_CONTENT_WORD = re.compile(
    r"\b(?!(?:how|what|many|much|the|all|does|did|are|was|will|and|for|that|this|she|his|her)\b)"
    r"(?:[^\W\u4e00-\u9fff]{3,}|(?:[kcm]m|[km]g|ml)\b)"
    r"|(?!多少)[\u4e00-\u9fff]{2}"
)
_END_THAT_MATTERS = 4000
_LONGEST_WITHOUT_PASSAGE = 300


class Question:
    """The end of what was asked, in lower case."""

    def __init__(self, text: str) -> None:
        self.text = markup.normal_characters(text[-_END_THAT_MATTERS:]).lower()

    @cached_property
    def request(self) -> str:
        """The sentence that asks: the last with a question mark, or else the last of some length."""
        sentences = _SENTENCE.findall(self.text)
        asking = [sentence for sentence in sentences if sentence.endswith("?")]
        return str((asking or [sentence for sentence in sentences if len(sentence) > 10] or [""])[-1])

    @cached_property
    def _request_stems(self) -> set[str]:
        return _stems(self.request)

    @cached_property
    def _numbers(self) -> set[str]:
        return set(re.findall(r"\d+(?:\.\d+)?", self.text.replace(",", "")) + re.findall(r"\d+", self.text))

    @property
    def without_passage(self) -> str:
        """All of a short question, or else its request."""
        return self.text if len(self.text) <= _LONGEST_WITHOUT_PASSAGE else self.request

    def echoes_in(self, clause: str) -> int:
        """Return how many words of the request a clause takes up, as one that answers it does."""
        return len(self._request_stems & _stems(clause))

    def is_answered_by(self, clause: str) -> bool:
        """Whether a clause takes up at least half of the request's words."""
        return self.echoes_in(clause) >= len(self._request_stems) / 2

    def gives(self, number: str | None) -> bool:
        """Whether a number is one of the question's."""
        return number in self._numbers

    def sets(self, condition: str) -> bool:
        """Whether a condition is one of the question's own."""
        stems = _stems(condition)
        new_stems = [start for start in stems if start not in self.text]
        is_as_unreal = all(word[0] in self.text for word in words.UNREAL.finditer(condition))
        return bool(stems) and len(new_stems) <= len(stems) / 4 and is_as_unreal


def _stems(text: str) -> set[str]:
    return set(map(stem, _CONTENT_WORD.findall(text)))
