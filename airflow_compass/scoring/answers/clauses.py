"""Splitting a reply into clauses, and telling what each one does: assert, suppose, quote, ask or refuse."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.markup import BOX

OPAQUE, ASIDE = "\x04", "\x01"
"""What stands in `Clause.words` for each character of a formula, box or option's text, and of a remark in brackets."""

# Two prices are no formula: that holds no plain words, and no digit follows it.
_INSIDE_DOLLARS = r"\\text\w*\{[^{}\n]{0,100}\}|\\[A-Za-z]+|\\.|(?! [a-z]{3,} [a-z]{2,} |\. [A-Z])[^$\\\n]"
FORMULA = re.compile(
    r"\\\((?:(?!\\\().){1,2000}?\\\)|\\\[(?:(?!\\\[).){1,2000}?\\\]|\$\$[^$\n]{1,2000}\$\$"
    rf"|(?<![\\\d])\$(?:{_INSIDE_DOLLARS}){{1,1000}}+\$(?!\d)"
)
# Brackets that hold an answer, a verdict or a second guess are no aside.
_PART_OF_THE_ANSWER = words.any_of("""
    (?:the |my )?(?:final |correct )?answer | option | choice | (?:in)?correct | 选项 | 答案
    or | maybe | perhaps | possibly | 或 | [^()\\n]{0,40}(?:could|might|may) (?:also|equally|just as well) be
""")
_ASIDE = re.compile(
    rf"\((?!{_PART_OF_THE_ANSWER})(?=[^()\n]{{0,300}}?(?:[a-z]{{3}}|[\u4e00-\u9fff]))[^()\n]{{1,300}}\)"
)
_QUOTATION = re.compile(r'(?:(?<=[a-z] )|(?<=[a-z][:,] )|(?<=[说称]))"([^"\n]{1,200})"')
_LINE = re.compile(r"[^\n]+")
_NUMBERED_LINE = re.compile(r"(?:step |第)?(\d{1,3})(?:[.)] |、|(?<=[p第].):|(?<=p \d): ?|步:?)")
_LETTERED_LINE = re.compile(r"^(?:[Oo]ption |选项)?\(?([A-Z])(?:选?项:?|[).:、]| -) ?(?=\S)(.*)", re.M)
_ABBREVIATION = "".join(
    rf"(?<!\b{re.escape(short)}\.)"
    for short in "p pp vol ans mr mrs ms dr st mt jr rs vs approx e.g i.e a.m p.m u.s".split()  # noqa: SIM905
)
_SENTENCE_END = re.compile(rf"""(?:\.{_ABBREVIATION}|[!?])["')]?(?: |$)|。|[!?](?=[^\x00-\x7f])""")
# The full stop of an initial or of a label, as in "J. Smith" and "B. Mercury", where it opens a line or a name.
_INITIAL = re.compile(
    r"(?:^(?:Option )?[A-Za-z]|(?<=\.)[A-Z]|[A-Z][a-z]+ [A-Z](?<!Option .)(?<!Answer .)(?<!Choice .))\. $"
)
# Not the one before the "then" of a condition, nor those in a list of single words.
_SEMICOLON = r";(?! then )(?! ?[^ ;]{1,30}(?:;|\.?$))"
_CLAUSE_START = re.compile(
    rf"(?P<contrast>{words.CONTRAST}|{_SEMICOLON})|(?P<retraction>{words.RETRACTION})|(?P<doubt>{words.DOUBT})"
    rf"|(?P<conclusion>(?:^|(?<=[,:—-] )|(?<=,)|(?<= and )){words.CONCLUSION})|(?P<side>{words.SIDE_CLAUSE})"
    rf"|(?P<report>(?:(?<=, )|(?<=, and ))(?={words.OTHERS_VIEW.pattern})\w)"
    rf"|(?P<condition>{words.CONDITION})"
)
_COMMA = re.compile(r"[,;] |,(?!\d)|: | then ")
_OUTSIDE_A_FORMULA = re.compile(f"[^{OPAQUE}]")
_CONTEXT = 600
_LONGEST_SENTENCE = 4000


class Stance(Enum):
    """What a clause does with the values that it names."""

    ASSERTS = auto()
    ASSERTS_IF = auto()
    """It follows from a condition that may well hold: "If each costs 4, she pays 12"."""
    SUPPORTS = auto()
    """A reason or a concession."""
    SUPPOSES = auto()
    """It follows from a condition that does not hold: "Without the tax, it would be 10"."""
    ENTERTAINS = auto()
    """A condition, another's view or a question."""
    REFUSES = auto()


@dataclass(frozen=True)
class Clause:
    """A part of a sentence, which has one stance throughout.

    Attributes:
        reply: The whole reply, as plain text.
        start: Where the clause starts in it.
        words: The clause in lower case, with `OPAQUE` and `ASIDE` in place of what is not to be read as prose.
        opener: The class of the word that opens it, such as "contrast", "conclusion", "doubt" or "retraction".
        in_list: Whether its line is one of a list that goes through the options.
        is_last: Whether only politeness follows it.
    """

    reply: str
    start: int
    words: str
    stance: Stance = Stance.ASSERTS
    opener: str | None = None
    opens_line: bool = False
    opens_sentence: bool = False
    in_list: bool = False
    is_last: bool = False

    @classmethod
    def of(cls, text: str) -> "Clause":
        """Return a text as one clause, such as the content of a box."""
        text = text[:_LONGEST_SENTENCE]
        return cls(text, 0, text.lower())

    @property
    def end(self) -> int:
        return self.start + len(self.words)

    @cached_property
    def text(self) -> str:
        return self.reply[self.start : self.end]

    @property
    def before(self) -> str:
        """Some lines of the reply before the clause."""
        return self.reply[max(self.start - _CONTEXT, 0) : self.start]

    @property
    def rest_of_line(self) -> str:
        """What follows the clause on its line, or the start of that."""
        return self.following.partition("\n")[0]

    @property
    def following(self) -> str:
        """Some lines of the reply after the clause."""
        return self.reply[self.end : self.end + _CONTEXT]

    def after(self, position: int) -> "Clause":
        """Return the part from this position in the clause on."""
        return replace(self, start=self.start + position, words=self.words[position:], opens_line=False)


class _Part(NamedTuple):
    start: int
    end: int
    stance: Stance
    opener: str | None


def split_clauses(reply: str, literals: Sequence[str] = (), shortest_list: int = 2) -> Iterator[Clause]:
    """Yield the clauses of a plain reply, without those that are only polite.

    `literals` are texts, such as the options, whose words say nothing about the reply's stance.
    `shortest_list` is how many lettered lines it takes to go through the options.
    """
    previous = None
    for clause in _clauses(reply, literals, shortest_list):
        if previous:
            yield previous
        previous = clause
    if previous:
        yield replace(previous, is_last=True)


def _clauses(reply: str, literals: Sequence[str], shortest_list: int) -> Iterator[Clause]:
    masked = _mask(reply, literals)
    listed_lines = _listed_lines(reply, shortest_list)
    for line_start, start, end in _lines(masked):
        stance = Stance.ASSERTS
        for sentence_start, sentence_end in _sentences(reply, masked, start, end):
            opens_line = sentence_start == start
            preface = words.PREFACE.match(masked, sentence_start, min(sentence_end, sentence_start + _CONTEXT))
            sentence_start = preface.end() if preface else sentence_start
            for part in _split_sentence(masked[sentence_start:sentence_end], stance):
                stance = part.stance
                clause_start = sentence_start + part.start
                yield Clause(
                    reply=reply,
                    start=clause_start,
                    words=masked[clause_start : sentence_start + part.end],
                    stance=stance,
                    opener=part.opener,
                    opens_line=opens_line and part.start == 0,
                    opens_sentence=part.start == 0,
                    in_list=line_start in listed_lines,
                )


def _mask(reply: str, literals: Sequence[str]) -> str:
    masked = FORMULA.sub(lambda formula: OPAQUE * len(formula[0]), reply)
    masked = BOX.sub(lambda box: OPAQUE * len(box[0]), masked).lower()
    for literal in sorted(literals, key=len, reverse=True):
        masked = masked.replace(literal, OPAQUE * len(literal))
    masked = _QUOTATION.sub(_mask_quoted_statement, masked)
    return _ASIDE.sub(lambda aside: ASIDE * len(aside[0]), masked)


def _mask_quoted_statement(quotation: re.Match[str]) -> str:
    """Make an aside of a quoted "the answer is A", which is someone else's or the question's."""
    statement = words.STATEMENT.search(quotation[1])
    return ASIDE * len(quotation[0]) if statement and statement.end() < len(quotation[1]) else quotation[0]


def _lines(masked: str) -> Iterator[tuple[int, int, int]]:
    """Yield where each line starts, where its text starts after a step's number, and where it ends."""
    # A lone "18. That is all" is an answer, so a number counts as a step's only beside its neighbour.
    lines = [(line, _NUMBERED_LINE.match(line[0])) for line in _LINE.finditer(masked)]
    steps = {int(number[1]) for _, number in lines if number}
    for line, number in lines:
        text_start = line.start()
        if number:
            step = int(number[1])
            has_neighbour = step - 1 in steps or step + 1 in steps
            if has_neighbour or not number[0][0].isdigit() or (step == 1 and len(lines) > 1):
                text_start += number.end()
        yield line.start(), text_start, line.end()


def _listed_lines(reply: str, shortest: int) -> set[int]:
    """Return where the lines start that go through the options from A on."""
    runs: list[list[re.Match[str]]] = []
    for line in _LETTERED_LINE.finditer(reply):
        if line[1] == "A":
            runs.append([line])
        elif runs and ord(line[1]) == ord(runs[-1][-1][1]) + 1:
            runs[-1].append(line)
    listed = set()
    for first, *others in runs:
        if len(others) + 1 < shortest:
            continue
        # "A. Iron" may be the answer, and the lines after it may say what is wrong with the other options.
        if discusses(first[2]) or not all(discusses(line[2]) for line in others):
            listed.add(first.start())
        listed.update(line.start() for line in others)
    return listed


def discusses(line: str) -> bool:
    """Whether a line says something about an option, where others only name it."""
    return bool(re.search(r": | - |—| is |错|不", line))


def _sentences(reply: str, masked: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    line_start = start
    for mark in _SENTENCE_END.finditer(masked, start, end):
        is_initial = _INITIAL.search(reply[max(line_start, mark.start() - 20) : mark.end()])
        # A label before another's view, as in "D. Some would say A", is not part of that view.
        if is_initial and not (
            mark.start() == line_start + 1 and words.WOULD.search(masked, mark.end(), mark.end() + 60)
        ):
            continue
        yield from _in_parts(masked, start, mark.end())
        start = mark.end()
    if start < end:
        yield from _in_parts(masked, start, end)


def _in_parts(masked: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut a sentence that never ends into parts, so that no step's cost can grow faster than the reply."""
    while end - start > _LONGEST_SENTENCE:
        cut = _OUTSIDE_A_FORMULA.search(masked, start + _LONGEST_SENTENCE, end)
        if cut is None:
            break
        yield start, cut.start()
        start = cut.start()
    yield start, end


# A model that is stuck in a loop writes the same sentence thousands of times.
@lru_cache(maxsize=256)
def _split_sentence(sentence: str, previous: Stance) -> tuple[_Part, ...]:
    """Split a sentence at its conjunctions. `previous` is the stance of the clause before it on the line."""
    sentence = sentence.rstrip()
    is_polite = words.COURTESY.match(sentence) and not words.STATEMENT.search(sentence) and OPAQUE not in sentence
    if is_polite or not sentence:
        return ()
    is_question = sentence.rstrip(")").endswith("?")
    pieces = list(_pieces(sentence))
    parts: list[_Part] = []
    # What a condition or another's view does to the clauses after it.
    scope: Stance = previous if words.WOULD.search(sentence) and previous is not Stance.REFUSES else Stance.ASSERTS
    for index, (start, end, opener) in enumerate(pieces):
        text = sentence[start:end]
        is_turn = opener in ("contrast", "retraction", "doubt")
        if is_turn or scope is Stance.SUPPORTS or (opener == "conclusion" and not words.WOULD.search(text)):
            scope = Stance.ASSERTS
        if words.OTHERS_VIEW.search(text):
            scope = Stance.ENTERTAINS
        stance: Stance = scope
        if opener == "condition":
            stance = Stance.ENTERTAINS
            main_clause = sentence[end : end + _CONTEXT]
            scope = _stance_under(text, main_clause) if scope is not Stance.ENTERTAINS else scope
            if parts and words.WOULD.search(sentence, parts[-1].start, start):
                parts[-1] = parts[-1]._replace(stance=_stance_under(text, "would"))
        elif words.REFUSAL.search(text) and scope is Stance.ASSERTS:
            stance = Stance.REFUSES
        elif words.UNCERTAINTY.search(text) or (is_question and index == len(pieces) - 1):
            stance = Stance.ENTERTAINS
        elif opener == "side" and scope not in (Stance.ENTERTAINS, Stance.SUPPOSES):
            stance = Stance.SUPPORTS
        parts.append(_Part(start, end, stance, opener))
    return tuple(parts)


def _pieces(sentence: str) -> Iterator[tuple[int, int, str | None]]:
    """Yield each clause's start, end and opener. A clause that leans on another ends at its comma."""
    openers = [(opener.start(), opener.lastgroup) for opener in _CLAUSE_START.finditer(sentence)]
    if not openers or openers[0][0] > 0:
        openers.insert(0, (0, None))
    ends = [start for start, _ in openers[1:]] + [len(sentence)]
    has_main_clause = False
    for (start, opener), end in zip(openers, ends, strict=True):
        leans = opener in ("side", "condition") or words.UNCERTAINTY.search(sentence, start, end)
        comma = _COMMA.search(sentence, start, end) if leans else None
        if comma and comma.end() < end:
            yield start, comma.end(), opener
            # A reason that follows its main clause runs to the end of the sentence.
            goes_on = opener == "side" and has_main_clause and not words.STATEMENT.search(sentence, comma.end(), end)
            yield comma.end(), end, "side" if goes_on else None
        else:
            yield start, end, opener
        if not leans:
            has_main_clause = sentence.count(" ", start, end) > 2 and not sentence.endswith("and ", start, end)


def _stance_under(condition: str, main_clause: str) -> Stance:
    """Return the stance of a main clause, given its condition."""
    if words.WHAT_WAS_MEANT.search(condition) or (words.UNREAL.search(condition) and words.WOULD.search(main_clause)):
        return Stance.SUPPOSES
    return Stance.ASSERTS if condition.startswith("without") else Stance.ASSERTS_IF
