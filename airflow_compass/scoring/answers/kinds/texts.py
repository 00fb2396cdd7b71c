"""An answer of any other kind, which the reply has to state since nothing else sets it apart."""

import re
from collections.abc import Sequence

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, Answer
from airflow_compass.scoring.answers.clauses import Clause
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention

_LEAD_IN = re.compile(r"[\s:]*(?:(?:therefore|thus|actually|clearly|simply|indeed),? )?")
_REMARK = re.compile(
    r",? (?:because|since)\b|, (?:as|which|who|where|so|the|an?|it|that|not|i\.e|meaning|with|given|in)\b"
    r"| ?—| - (?=[A-Za-z]{2})| \((?=[A-Za-z]{2})"
)
_ENDS_IN_A_RESULT = re.compile(r"\b(?:is|are|be|becomes|gives|get)(?: as follows)?: | (?:is|are) (?!.* (?:is|are) )")
_LIST_SYNTAX = re.compile(r"^\[|\]$|\band (?=\S+$)")
_CLOSING_WORDS = re.compile(r"(?<!, )\b[\w'&-]++(?:, [\w'&-]++)++(?=\.?$)")
_CLOSING_BRACKETS = re.compile(r"(?:(?<=[a-z] )|(?<=[a-z]: ))[][(){}<>][][(){}<> ]*+(?=\.?$)")
_LONGEST_LIST = 1000
_ALTERNATIVE = re.compile(rf" {words.OR} |, {words.MAYBE} ")


class StatedText(Kind):
    """The text that the reply states as its answer, without the remark that may follow it.

    Args:
        accepted: The references. They are only used to see where an answer ends that holds a comma or a full stop.
    """

    is_worked_out = True

    def __init__(self, accepted: Sequence[str]) -> None:
        self._accepted = [markup.normal_characters(reference).lower().rstrip(".") for reference in accepted]
        self.literals = [reference for reference in self._accepted if " " in reference]

    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        lead_in = _LEAD_IN.match(clause.words)
        start = lead_in.end() if lead_in else 0
        if not announced:
            result = _ENDS_IN_A_RESULT.search(clause.words)
            if result and (clause.opener == "conclusion" or ":" in result[0]):
                start = result.end()
            elif closing := self._closing_list(clause):
                start = closing.start()
            elif not self._is_like_a_reference(clause.text):
                return []
        remark = _REMARK.search(clause.words, start)
        end = remark.start() if remark else len(clause.words)
        value = bare_text(clause.text[start:end])
        if not any(re.search(r"\band\b|\[", reference) for reference in self._accepted) and ", " in value:
            value = _LIST_SYNTAX.sub("", value)
        if (
            not value
            or value.endswith(":")
            or (value.lower().startswith("not ") and value.lower() not in self._accepted)
        ):
            return []
        return [Mention(start, end, value)]

    def groups(self, clause: Clause, *, announced: bool) -> list[Group]:
        return [Group([mention]) for mention in self.mentions(clause, announced=announced)]

    def combine(self, group: Group, clause: Clause) -> Answer:
        rest = clause.words[group.start :]
        is_hedged = _ALTERNATIVE.search(rest) and not any(map(_ALTERNATIVE.search, self._accepted))
        # A list of words may well hold the word "or".
        if is_hedged and not self._is_like_a_reference(group.values[0]):
            return NO_ANSWER
        return super().combine(group, clause)

    def extend(self, answer: str, more: str) -> Answer:
        return Answer(f"{answer}, {more}")

    def unbox(self, content: str) -> Answer:
        return Answer(bare_text(content))

    def _closing_list(self, clause: Clause) -> re.Match[str] | None:
        """Find the list that a clause ends on, where the references are lists of words or of brackets."""
        start = max(len(clause.words) - _LONGEST_LIST, 0)
        if not any(re.search(r"\w", reference) for reference in self._accepted):
            return _CLOSING_BRACKETS.search(clause.text, start)
        words_in_a_row = _CLOSING_WORDS.search(clause.text, start)
        is_wanted = words_in_a_row and any(self._is_like_a_reference(word) for word in words_in_a_row[0].split(", "))
        return words_in_a_row if is_wanted and self.literals else None

    def _is_like_a_reference(self, text: str) -> bool:
        """Whether a text is made of a reference's words or signs, in any order, as an answer on its own line is."""
        parts = set(re.findall(r"\w+|[^\w\s,.\"']", text.lower()))
        return bool(parts) and any(parts <= set(re.findall(r"\w+|\S", reference)) for reference in self._accepted)


def bare_text(text: str) -> str:
    """Remove the LaTeX and the quotation marks around an answer, and the mark that ends its sentence."""
    if "\\" in text or text.count("$") > 1:
        text = markup.without_latex(text)
    text = text.strip().rstrip(",;").removesuffix(".").removesuffix("。").strip()
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'" and text[0] not in text[1:-1]:
        return bare_text(text[1:-1])
    return text
