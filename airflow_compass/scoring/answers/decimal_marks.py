"""Deciding whether the mark in a number such as 1.250 or 1,250 sets off its decimals or its thousands."""

import re
from functools import cached_property, lru_cache

from airflow_compass.scoring.languages import detect_language

# Numbers that can be read in one way only, by the decimal mark that they show.
_TELLING = {
    ".": re.compile(r"(?<![\d.,])(?:\d+\.\d\d?|0\.\d+|\d{1,3}(?:,\d{3}){2,}|\d{1,3},\d{3}\.\d+)(?![.,]?\d)"),
    ",": re.compile(r"(?<![\d.,(\[])(?:\d+,\d\d?|0,\d+|\d{1,3}(?:\.\d{3}){2,}|\d{1,3}\.\d{3},\d+)(?![.,]?\d)"),
}
_GROUPED = re.compile(r"(?<![\d.,])([1-9]\d{0,2})([., ]?)(\d{3})(?!\d)")
_ENGLISH_WORD = re.compile(r"\b(?:the|is|of|and|to|are|that|each|we|how|what)\b")
_SAMPLE_LENGTH = 4000


class DecimalMarks:
    """Reads ambiguous numbers in the replies to one question.

    Args:
        question: What was asked, in lower case.
        language: The dataset's language, such as de or pt_BR. Default: the question's.
    """

    def __init__(self, question: str, language: str | None) -> None:
        self._question, self._language = question, language

    def of(self, digits: str, reply: str) -> str:
        """Return the decimal mark that holds for these digits in a reply.

        Models often keep English marks in another language, so the reply's other numbers count for more than that.
        """
        sample = reply[-_SAMPLE_LENGTH:].lower()
        shown = [mark for mark, telling in _TELLING.items() if telling.search(sample)]
        if len(shown) == 1:
            return shown[0]
        # The question's 23.786 may come back as 23,786.
        in_question = _GROUPED.findall(self._question)
        if any(f"{thousands},{rest}" in sample for thousands, mark, rest in in_question if mark != ","):
            return "."
        working = " ".join(line for line in sample.split("\n") if any(map(str.isdigit, line)))
        if _is_english(working) or self._usual_mark == ".":
            return "."
        # Nobody writes 70,000 for seventy.
        return "." if "," in digits and digits.endswith("0") else ","

    @cached_property
    def _usual_mark(self) -> str:
        if not self._language and (_is_english(self._question) or not self._question.strip()):
            return "."
        return decimal_mark_of(self._language or detect_language(self._question) or "en") or "."


@lru_cache
def decimal_mark_of(language: str) -> str | None:
    """Return a language's decimal mark, or None if there is no such language."""
    # It is slow to import, and most replies hold no ambiguous number.
    from babel import Locale, UnknownLocaleError, numbers

    try:
        return numbers.get_decimal_symbol(Locale.parse(language.replace("-", "_")))
    except (UnknownLocaleError, ValueError):
        return None


def _is_english(text: str) -> bool:
    """Whether a text is English throughout, and not only in its "The answer is"."""
    found = len(_ENGLISH_WORD.findall(text.replace("the answer is", "")))
    return found >= 2 and found > len(re.findall(r"[^\W\d]{2,}", text)) / 12
