"""What one clause gives as the answer, and how plainly, whatever the rest of the reply says."""

import re
from dataclasses import dataclass, field
from enum import IntEnum

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, Clause
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention, group_mentions, is_filler, leads

_NOTHING_MORE = re.compile(rf"(?:[\W{ASIDE}]|입니다|です|है|then\b)*+")
_AT_MOST_A_UNIT = re.compile(rf"[\W{ASIDE}]*+(?:[^\W\d]++[\W{ASIDE}]*+)?")
_UNIT_AND_COMMA = re.compile(r" [^\W\d]+, ")
_OPENING_WORDS = re.compile(rf"(?:{words.CONTRAST}|{words.CONCLUSION}|{words.RETRACTION}|{words.DOUBT}|[\s,:;—]|- )*")
_CONCLUSION_HEADING = re.compile(r"(?:conclusion|summary|结论):?\s+$")
_VALUE_WITHOUT_WORKING = re.compile(r"-?[\w./ ]+")
_NEARBY = 60


class Force(IntEnum):
    """How plainly a clause gives a value as the answer."""

    MENTIONED = 1
    CONCLUDED = 2
    """As in "So she pays 18 dollars"."""
    POINTED = 3
    """As in "It is B", "B is correct" and a line that holds nothing else."""
    STATED = 4
    """As in "The answer is B" and a box."""


@dataclass(frozen=True)
class Claim:
    """An answer as one clause gives it.

    Attributes:
        lead_in: The clause's words before the statement or the value, without a "so" or the like.
        is_direct: Whether the value follows its statement at once, or opens its clause.
        ends_clause: Whether no more than a unit follows the value.
        is_marked: Whether the value is written as only an answer would be: in a box, or as an option's label.
        end: Where the last value ends in the clause.
    """

    answer: Answer
    force: Force
    clause: Clause
    lead_in: str = ""
    is_direct: bool = False
    ends_clause: bool = False
    is_marked: bool = False
    end: int = 0

    @property
    def is_bare(self) -> bool:
        """Whether the clause holds nothing but the value, and perhaps its statement."""
        return self.is_direct and self.ends_clause and not self.lead_in

    @property
    def is_boxed(self) -> bool:
        return markup.BOX_OPEN in self.clause.text


@dataclass
class Finding:
    """All that a clause says about the answer.

    Attributes:
        affirmed: The values that it names without denying them.
        denied: The values that it rejects.
        announces: Whether it promises the answer without giving it, as a heading does.
    """

    claim: Claim | None = None
    affirmed: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    announces: bool = False


def find_boxed(clause: Clause, kind: Kind) -> Finding:
    """Read a clause that has a box."""
    text = clause.text
    if text.rfind(markup.BOX_OPEN) > text.rfind(markup.BOX_CLOSE):
        # The reply broke off while it gave a new answer.
        return Finding(Claim(NO_ANSWER, Force.STATED, clause))
    boxes = [box for box in markup.BOX.finditer(text) if box[1].strip(" .")]
    answers = {content: kind.unbox(content.strip()) for content in {box[1] for box in boxes}}
    mentions = [Mention(box.start(), box.end(), answers[box[1]].text or "") for box in boxes]
    groups, finding = _sort_out(group_mentions(mentions, clause, kind))
    if not groups:
        return finding
    answer = kind.combine(groups[-1], clause)
    if answer.text == "":
        answer = answers[boxes[-1][1]]
    elif answer.text and len(groups) > 1 and words.ANOTHER_PART.search(clause.words, groups[-2].end):
        answer = kind.extend(groups[-2].values[0], answer.text)
    lead_in = _lead_in(clause, groups[-1].start)
    finding.claim = Claim(answer, Force.STATED, clause, lead_in, True, True, True, groups[-1].end)
    return finding


def find_stated(clause: Clause, kind: Kind, *, is_announced: bool, is_first: bool) -> Finding | None:
    """Read what follows words such as "the answer is", or return None if the clause states no answer.

    Args:
        is_announced: Whether the clause before it promised the answer.
        is_first: Whether the reply has given no value yet.
    """
    statements = list(words.STATEMENT.finditer(clause.words))
    if not statements and not is_announced:
        return None
    statement = statements[-1] if statements else None
    lead_in = _lead_in(clause, statement.start()) if statement else ""
    if words.DENIAL_BEFORE.search(lead_in[-_NEARBY:]):
        return Finding()
    start = statement.end() if statement else _end_of_opening_words(clause)
    rest = clause.after(start)
    all_groups = kind.groups(rest, announced=True)
    if statement and words.RULES_OUT.search(statement[0]):
        return Finding(denied=[value for group in all_groups for value in group.values])
    groups, finding = _sort_out(all_groups)
    if not groups:
        # The value may follow on the next line, or after "not A but".
        finding.announces = bool(all_groups) or is_filler(rest.text) or rest.words.endswith(":")
        return finding if finding.announces else _find_without_value(statement, rest, clause)

    first = groups[0]
    is_direct = leads(first, rest)
    ends_clause = len(groups) == 1 and bool(_AT_MOST_A_UNIT.fullmatch(rest.words, first.end))
    if statement and statement["choosing"] is not None and (kind.is_worked_out or not is_direct):
        return None
    # "Answer:" may just open the working.
    is_label = not statement or statement["label"] is not None
    ends_phrase = ends_clause or _UNIT_AND_COMMA.match(rest.words, first.end) or not kind.is_worked_out
    if is_label and is_first and not (is_direct and ends_phrase):
        return None
    answer = kind.choose(groups, rest, announced=True) or UNCLEAR
    is_marked = kind.is_marked(first, rest)
    is_english = statement and re.search(r"answer|option|choice|result", statement[0])
    force = Force.STATED if is_label or not is_english or words.ENDORSES.search(lead_in[-_NEARBY:]) else Force.POINTED
    finding.claim = Claim(answer, force, clause, lead_in, is_direct, ends_clause, is_marked, start + groups[-1].end)
    return finding


def find_implied(clause: Clause, kind: Kind, *, opens_reply: bool) -> Finding:
    """Read a clause that states no answer. `opens_reply` says that only politeness precedes it."""
    groups, finding = _sort_out(kind.groups(clause, announced=False))
    if not groups:
        return finding
    first = groups[0]
    opening = _end_of_opening_words(clause)
    is_direct = is_filler(clause.text[opening : first.start])
    stands_alone = (is_direct and _ends_clause(first, clause, kind)) or (
        opens_reply and kind.opens_reply(first, clause)
    )
    meant, force = _singled_out(groups, clause, kind)
    # "Pick D." is as plain as "D."
    is_brief_opening = opens_reply and kind.is_marked(first, clause) and _ends_clause(first, clause, kind)
    if (stands_alone or is_brief_opening) and force < Force.POINTED and not clause.in_list:
        meant, force = groups[:1], Force.POINTED
    answer = kind.choose(meant, clause, announced=stands_alone and opening == 0)
    if answer is None:
        return finding
    # A number that opens the reply is its answer, where a formula may be the first step.
    if stands_alone and opens_reply and kind.is_worked_out and _VALUE_WITHOUT_WORKING.fullmatch(answer.text or ""):
        force = Force.STATED
    last = meant[-1]
    finding.claim = Claim(
        answer=answer,
        force=force,
        clause=clause,
        lead_in="" if is_direct else _lead_in(clause, last.start),
        is_direct=is_direct,
        ends_clause=_ends_clause(last, clause, kind),
        is_marked=kind.is_marked(last, clause),
        end=last.end,
    )
    return finding


def _singled_out(groups: list[Group], clause: Clause, kind: Kind) -> tuple[list[Group], Force]:
    """Return the groups that a clause's words point to, or else all of them, and with what force."""
    approved = [group for group in groups if words.APPROVAL.match(clause.words, group.end)]
    if approved:
        return approved, Force.POINTED
    # Among several numbers, "it is" points to a step as often as to the answer.
    if len(groups) == 1 or not kind.is_worked_out:
        for group in reversed(groups):
            ends_phrase = _ends_clause(group, clause, kind) or clause.words.startswith(", ", group.end)
            if (ends_phrase or kind.is_marked(group, clause)) and _is_pointed_to(group, clause):
                return [group], Force.POINTED
    last = groups[-1]
    if kind.is_marked(last, clause) and not clause.in_list:
        is_predicate = words.IS_BEFORE.search(clause.words[max(last.start - _NEARBY, 0) : last.start])
        if is_predicate or (clause.is_last and _ends_clause(last, clause, kind)):
            return [last], Force.CONCLUDED
    concludes = clause.opener == "conclusion" or _CONCLUSION_HEADING.search(clause.before[-_NEARBY:].lower())
    return groups, Force.CONCLUDED if concludes else Force.MENTIONED


def _find_without_value(statement: re.Match[str] | None, rest: Clause, clause: Clause) -> Finding | None:
    """Read a statement whose answer is no value of the wanted kind."""
    if statement is None:
        return None
    if words.NONE_OF_THEM.match(rest.text.lower()):
        return Finding(Claim(NO_ANSWER, Force.STATED, clause))
    if statement["label"] is None and statement["choosing"] is None and "answer" in statement[0]:
        # The answer is in words that we cannot read, so a value that was only met before it is not the answer.
        return Finding(Claim(UNCLEAR, Force.CONCLUDED, clause))
    return None


def _sort_out(groups: list[Group]) -> tuple[list[Group], Finding]:
    """Return the groups that are not denied, and a finding that has the values of both sorts."""
    affirmed, finding = [], Finding()
    for group in groups:
        if group.is_denied:
            finding.denied += group.values
        else:
            affirmed.append(group)
            finding.affirmed += group.values
    return affirmed, finding


def _ends_clause(group: Group, clause: Clause, kind: Kind) -> bool:
    return bool((_AT_MOST_A_UNIT if kind.is_worked_out else _NOTHING_MORE).fullmatch(clause.words, group.end))


def _is_pointed_to(group: Group, clause: Clause) -> bool:
    pointers = list(words.POINTER.finditer(clause.words, max(group.start - _NEARBY, 0), group.start))
    return bool(pointers) and is_filler(clause.text[pointers[-1].end() : group.start].removesuffix("the "))


def _lead_in(clause: Clause, position: int) -> str:
    lead_in = clause.words[_end_of_opening_words(clause) : position]
    return "" if words.ARTICLES_ONLY.fullmatch(lead_in) else lead_in


def _end_of_opening_words(clause: Clause) -> int:
    opening = _OPENING_WORDS.match(clause.words)
    return opening.end() if opening else 0
