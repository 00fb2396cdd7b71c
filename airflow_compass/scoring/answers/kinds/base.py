"""What the reader needs to know about a kind of value, and how values in a clause are grouped and denied."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, OPAQUE, Clause

_BRACKETS = r"""[\s"'$()\[\]]|\\[()\[\]]|\\q?quad|\\text\{|\}|\\[,; ]"""
_BEFORE_NEXT_VALUE = words.any_of(r"""
    the | just | only | else | even | also | alternatively | it(?:'s| is| could be| might be) | option | choice
    选项 | 是 | [a-z](?:_\d)? ?=
""")
_AGAIN = rf"(?:{_BRACKETS}|{ASIDE}|,|{words.MAYBE}|{_BEFORE_NEXT_VALUE})*+"
_OR_GAP = re.compile(
    rf"(?:{_BRACKETS}|{ASIDE}|[%,.]|(?!{words.OR}|{words.MAYBE})[^\W\d]{{1,12}}\b){{0,8}}?"
    rf"(?:(?:,? ?(?:if|when|assuming|depending)\b[^.;]{{0,80}}?)?(?:{words.OR}|otherwise)|{words.MAYBE}){_AGAIN}"
    rf"|(?:{_BRACKETS})*+/(?:{_BRACKETS})*+"
)
_LIST_GAP = re.compile(rf"(?:{_BRACKETS}|{ASIDE})*+(?:[,;、]|{words.AND})(?:{_BRACKETS}|{words.AND})*+{_AGAIN}")
# In "The answer is B, and C is wrong", C opens a clause of its own.
_SINGULAR_VERB = re.compile(r"\)? (?:is|was|has|does|would|can|cannot)(?:n't)?\b|(?:选项|项)?[是不错]")
_LONGEST_GAP = 100


class Mention(NamedTuple):
    """A value that a clause names, and its place in the clause."""

    start: int
    end: int
    value: str


@dataclass
class Group:
    """Values that a clause names together, as in "A, C and D" or "7 or 8". Most groups hold one."""

    mentions: list[Mention] = field(default_factory=list)
    are_alternatives: bool = False
    is_denied: bool = False

    @property
    def start(self) -> int:
        return self.mentions[0].start

    @property
    def end(self) -> int:
        return self.mentions[-1].end

    @property
    def values(self) -> list[str]:
        return list(dict.fromkeys(mention.value for mention in self.mentions))


class Kind(ABC):
    """A kind of value, such as a number or one of a question's options.

    Attributes:
        is_worked_out: Whether replies reach such a value step by step, so that a later one replaces an earlier one.
            Otherwise, values that are named with equal force contradict each other.
        comes_first: Whether replies give such a value first and then talk about it, naming others on the way.
        shortest_list: How many lettered lines it takes to go through the options, and so give none as the answer.
        literals: Texts in lower case whose words say nothing about the reply's stance.
    """

    is_worked_out = False
    comes_first = False
    shortest_list = 2
    literals: Sequence[str] = ()

    @abstractmethod
    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        """Return the values that a clause names, in order.

        `announced` says that words such as "the answer is" precede it, so that a doubtful spelling counts too.
        """

    def combine(self, group: Group, clause: Clause) -> Answer:
        """Return the answer that a group gives. Several values are a hedge, unless the kind allows them."""
        return Answer(group.values[0]) if len(group.values) == 1 else NO_ANSWER

    def choose(self, groups: Sequence[Group], clause: Clause, *, announced: bool) -> Answer | None:
        """Return the answer that a clause gives with these affirmed groups, or None if it gives none."""
        answers = [self.combine(group, clause) for group in groups]
        if len(set(answers)) == 1 or (announced and leads(groups[0], clause)):
            return answers[0]
        return UNCLEAR

    def opens_reply(self, group: Group, clause: Clause) -> bool:
        """Whether a reply's first clause gives this group as its answer before it goes on, as "B. Since..." does."""
        return False

    def is_marked(self, group: Group, clause: Clause) -> bool:
        """Whether the group is written as only an answer would be, as a label is and a word is not."""
        return False

    def unbox(self, content: str) -> Answer:
        """Return the answer that a box holds."""
        clause = Clause.of(content)
        groups = [group for group in self.groups(clause, announced=True) if not group.is_denied]
        if not groups:
            return NO_ANSWER if words.REFUSAL.search(clause.words) else UNCLEAR
        return self.choose(groups, clause, announced=True) or UNCLEAR

    def groups(self, clause: Clause, *, announced: bool) -> list[Group]:
        """Return the groups of values that a clause names."""
        return group_mentions(self.mentions(clause, announced=announced), clause, self)

    def includes(self, answer: str, other: str) -> bool:
        """Whether another value says nothing that an answer does not."""
        return answer == other

    def extend(self, answer: str, more: str) -> Answer:
        """Return the answer of a list that follows a heading such as "Answer", given its next item."""
        return Answer(answer) if more == answer else NO_ANSWER

    def reconcile(self, answers: set[Answer]) -> Answer:
        """Return what it means that a reply points to each of several values."""
        return UNCLEAR


def group_mentions(mentions: Sequence[Mention], clause: Clause, kind: Kind) -> list[Group]:
    """Group the values that "or", "and" or commas join, and find which groups the clause denies."""
    text = clause.text.lower() if len(mentions) > 1 else ""
    groups: list[Group] = []
    for mention in mentions:
        gap = _gap(text, clause.words, groups[-1].end, mention.start) if groups else None
        if gap is not None and _OR_GAP.fullmatch(gap):
            groups[-1].are_alternatives = True
        elif gap is None or not _LIST_GAP.fullmatch(gap) or _SINGULAR_VERB.match(text, mention.end):
            groups.append(Group())
        groups[-1].mentions.append(mention)
    denial_after = words.CALLED_WRONG_AFTER if kind.is_worked_out else words.DENIAL_AFTER
    for group in groups:
        lead_in = clause.words[max(group.start - _LONGEST_GAP, 0) : group.start].rstrip(OPAQUE)
        group.is_denied = bool(words.DENIAL_BEFORE.search(lead_in) or denial_after.match(clause.words, group.end))
    return groups


def leads(group: Group, clause: Clause) -> bool:
    """Whether the clause opens with the group, but for filler."""
    return is_filler(clause.text[: group.start])


def is_filler(text: str) -> bool:
    """Whether a text holds nothing but marks and words that may stand before a value."""
    return len(text) < _LONGEST_GAP and bool(
        words.FILLER.fullmatch(re.sub(r"[$(\[€£¥\x02]|\\[(\[]|\\", "", text.lower()))
    )


def _gap(text: str, masked: str, start: int, end: int) -> str | None:
    """Return the text between two values, with its asides masked, or None if they stand far apart."""
    if end - start > _LONGEST_GAP:
        return None
    gap = "".join(ASIDE if masked[position] == ASIDE else text[position] for position in range(start, end))
    return re.sub(f"{ASIDE}+", ASIDE, gap)
