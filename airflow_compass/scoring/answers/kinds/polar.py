"""Answers that are one of two opposites, such as yes and no."""

import re
from collections.abc import Sequence

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers.answer import Answer
from airflow_compass.scoring.answers.clauses import ASIDE, Clause
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention, is_filler

_PAIRS = (("yes", "no"), ("true", "false"), ("valid", "invalid"), ("plausible", "implausible"))
_NEGATION = r"(?:\bnot|n't) (?:be )?(?:\w+ly )?(?=valid|plausible|true)"
_ENDS_ITS_PHRASE = re.compile(
    rf""" ?(?:$|[^\w ]|{ASIDE})| (?:or|and|because|since|as|for|in|given|based|according|by|under)\b"""
)
# What is called valid or true in passing, where the question is about the whole argument.
_OTHER_SUBJECT = re.compile(r"\b(?:premises?|operands?|assumptions?|steps?|nothing|none)\b[^,]{0,30}$")


def opposites_of(reference: str) -> tuple[str, str] | None:
    """Return the pair of opposites to which a reference belongs, if there is one."""
    return next((pair for pair in _PAIRS if reference.lower() in pair), None)


class Polar(Kind):
    """One of two opposites. The answer is the word in lower case, and "not valid" is "invalid"."""

    is_worked_out = True

    def __init__(self, opposites: tuple[str, str]) -> None:
        self._opposites = opposites
        self._word = re.compile(rf"(?P<negation>{_NEGATION})?\b(?P<word>{'|'.join(opposites)})\b")

    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        text = clause.text.lower()
        mentions = []
        for word in self._word.finditer(text):
            opens_clause = is_filler(text[: word.start()])
            if clause.words[word.start()] == ASIDE or _OTHER_SUBJECT.search(
                text[max(word.start() - 45, 0) : word.start()]
            ):
                continue
            # "No" also opens "no one" and "no evidence".
            is_word_alone = _ENDS_ITS_PHRASE.match(text, word.end()) or (announced and opens_clause and word[0] != "no")
            if is_word_alone or (
                announced and opens_clause and re.match(r" (?:the|it|he|she|you|they)\b", text[word.end() :])
            ):
                value = self._opposites[1] if word["negation"] else word["word"]
                mentions.append(Mention(word.start(), word.end(), value))
        return mentions

    def choose(self, groups: Sequence[Group], clause: Clause, *, announced: bool) -> Answer | None:
        # In "True and False is False", the last is the result.
        results = [
            group for group in groups if re.search(r"(?:\bis|\bto|=):? [\"']?$", clause.words[: group.start][-8:])
        ]
        if results and not (announced and is_filler(clause.text[: groups[0].start]) and len(groups[0].values) == 1):
            groups = results[-1:]
        elif not announced and len(groups[0].values) > 1:
            return None
        return super().choose(groups, clause, announced=announced)

    def unbox(self, content: str) -> Answer:
        return super().unbox(markup.without_latex(content))

    def opens_reply(self, group: Group, clause: Clause) -> bool:
        return is_filler(clause.text[: group.start]) and len(group.values) == 1
