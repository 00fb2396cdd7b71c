"""Numbers, and which of those in a clause is its point."""

import re
from collections.abc import Sequence
from functools import cached_property

from airflow_compass.scoring.answers import numerals
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, Clause
from airflow_compass.scoring.answers.decimal_marks import DecimalMarks
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention, leads
from airflow_compass.scoring.answers.questions import Question

_OPERATOR = r"(?:[+*×÷^]|\\times|\\cdot|\\div|(?<= )[-/x](?= )|(?<=\d)[-x](?=\d))"
_OPERATOR_BEFORE = re.compile(rf"(?:{_OPERATOR}|sqrt|root of|√|\b(?:log|ln|exp|sin|cos|tan)) ?[({{\\$€£]{{0,3}}$")
_OPERATOR_AFTER = re.compile(rf"[%)]{{0,2}}(?: ?[$€]| [^\W\d]++(?!\^))? ?{_OPERATOR} ?[(\\$€£-]{{0,3}}[\d.]")
_IRRATIONAL = re.compile(
    r" ?(?:\\(?:pi|sqrt)|[π√]|(?:times )?(?:pi\b|sqrt|(?:the )?(?:square )?root)|squared|cubed|factorial)|[!^²³]\d"
)
_EQUALS_BEFORE = re.compile(r"(?:=|≈|\\approx|>>) ?[\\$€£]{0,2} ?$")
_RANGE = re.compile(r" to |[-~]|到|至")
_RESULT_BEFORE = re.compile(
    words.any_of(r"""
        total(?: of| is)? | sum (?:of|is) | (?:which|that)(?: is|'s) | equals? | comes to | results? in | yields?
        gives? | giving | gets? | leaves | leaving | left with | makes | making
        共[^\d,]{0,4} | 还剩下? | 得到?
    """)
    + r"(?: (?:us|her|him|them|about|only|just))? ?[\\$€£]{0,2}$"
)
_RESULT_AFTER = re.compile(r"(?: [^\W\d]+)? (?:in total|total|altogether|in all|left|remain(?:ing|s)?)\b")
_CIRCUMSTANCE_BEFORE = re.compile(
    words.any_of(r"""
        in | over | after | within | during | per | every | each | across | among | from | out of
        of which \w+(?: \w+)?
        all | the | those | these | her | his | their | its | other | first | last | next | step | day | week
        en | nach | pendant | après | за | через | 用时 | 第 | 每 | 比[^,\d]{1,8}
    """)
    + r"(?: (?:just|only|about))? ?[$€£]?$"
    # A price after one of these is the point: "She sells them for $18".
    + r"|\b(?:for|with|at|on|of|by|using|für|por|pour) $"
)
_CIRCUMSTANCE_AFTER = re.compile(r"-[a-z]|(?:st|nd|rd|th)\b|[天周年月][后内]|个?(?:小时|月)[后内]")
_ASKS_FOR_PERCENT = re.compile(r"(?:what|which|how many|as an?|in|the) percent|百分之[几多]")
_IS_AND_LEAVING = re.compile(r"\bis \S{1,20}(?: \w+)?, leaving \S*\d")
_ASKS_WHAT_IS_LEFT = re.compile("left|remain|still")
_PERCENT = re.compile(r" ?\\?%| percent")
_UNIT = re.compile(r" ?(%|[^\W\d]+)")
_RESULT = re.compile(r"(?:=|≈|\\approx) ?[\\$€£]{0,2} ?")


class Numbers(Kind):
    """A number. The answer is its value, written as `numerals.parse_number` reads it.

    Args:
        question: What was asked. A number that only repeats one of the question's is seldom the answer.
        language: The dataset's language, which decides what 1.250 means. Default: the question's.
    """

    is_worked_out = True

    def __init__(self, question: str = "", language: str | None = None) -> None:
        self._question = Question(question)
        self._decimal_marks = DecimalMarks(self._question.text, language)

    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        text = clause.text.lower()
        mentions = [
            Mention(number.start(), number.end(), self._value(number, clause.reply))
            for number in numerals.NUMBER.finditer(text)
            if clause.words[number.start()] != ASIDE
        ]
        if not mentions or announced:
            mentions += self._numbers_in_words(text, clause, announced=announced, among_digits=bool(mentions))
        return sorted(mentions)

    def combine(self, group: Group, clause: Clause) -> Answer:
        if len(group.values) == 1:
            return Answer(group.values[0])
        # "120 minutes, or 2 hours" is one answer in two units, of which the question asks for one.
        units = [unit[1] if (unit := _UNIT.match(clause.words, mention.end)) else "" for mention in group.mentions]
        units = ["" if unit in ("or", "and") else unit.removesuffix("s") for unit in units]
        if not group.are_alternatives or len(set(units)) < len(units) or not (all(units) or "%" in units):
            return NO_ANSWER
        wanted = [mention for mention in group.mentions if self._has_asked_unit(mention, clause)]
        return Answer(wanted[0].value) if len(wanted) == 1 else UNCLEAR

    def choose(self, groups: Sequence[Group], clause: Clause, *, announced: bool) -> Answer | None:
        text = clause.text.lower()
        if _is_range(groups, text):
            return NO_ANSWER
        is_leading = announced and leads(groups[0], clause)
        candidates = [
            group
            for group in _split_lists(groups, text, keep_first=is_leading)
            if not _is_operand(group, text) and not _IRRATIONAL.match(text, group.end)
        ]
        if not candidates:
            return UNCLEAR
        if not announced and all(self._is_beside_the_point(group, text, clause) for group in candidates):
            return None
        if len(candidates) > 1:
            if is_leading and candidates[0] is groups[0] and not self._is_passing_mention(candidates, text, clause):
                candidates = candidates[:1]
            else:
                candidates = self._narrow(candidates, text, clause)
        answers = {self.combine(group, clause) for group in candidates}
        return answers.pop() if len(answers) == 1 else UNCLEAR

    def _value(self, number: re.Match[str], reply: str) -> str:
        value = numerals.value_of(number, lambda digits: self._decimal_marks.of(digits, reply))
        if value is None:
            return number[0]
        if number["scale"] and re.search(rf"\b(?:in|how many) {number['scale']}s?\b", self._question.request):
            value /= numerals.scale_of(number)
        return numerals.write_number(value)

    def _numbers_in_words(self, text: str, clause: Clause, *, announced: bool, among_digits: bool) -> list[Mention]:
        """Return numbers in words where they could be the answer: prose is full of "one" and "two" that are not."""
        mentions = []
        for number in numerals.NUMBER_IN_WORDS.finditer(text):
            mention = Mention(number.start(), number.end(), numerals.write_number(numerals.value_of_words(number[0])))
            is_whole_clause = len(text.strip(" .!。")) <= len(number[0]) + (0 if text.isascii() else 1)
            if announced and leads(Group([mention]), clause):
                is_candidate = number[0] not in ("one", "一") or len(text[number.end() :].split()) <= 1
            else:
                is_rare = number[0] not in ("one", "一", "两") and (number[0].isascii() or len(number[0]) > 1)
                is_prose = announced or clause.opener == "conclusion" or not re.search(r"\d", clause.before)
                is_candidate = is_whole_clause or (is_rare and is_prose and not among_digits)
            follows_digits = text[max(number.start() - 1, 0)].isdigit()
            if is_candidate and not follows_digits and clause.words[number.start()] != ASIDE:
                mentions.append(mention)
        return mentions

    def _is_beside_the_point(self, group: Group, text: str, clause: Clause) -> bool:
        """Whether a number cannot be the answer, as those in "All 4 checks agree" and "She began with 10" cannot."""
        is_off_topic = clause.opener != "conclusion" and "=" not in text and not self._question.echoes_in(text)
        if is_off_topic and _is_circumstance(group, text) and self._results(clause.before, clause.reply):
            return True
        return self._only_repeats_the_question(group, text, clause)

    def _only_repeats_the_question(self, group: Group, text: str, clause: Clause) -> bool:
        """Whether a number is one of the question's, and nothing shows it to be the result as well."""
        if group.values[0] not in self._given or clause.opener == "conclusion" or text.count(" ") < 4:
            return False
        before = _before(group, text)
        if _EQUALS_BEFORE.search(before) or _RESULT_BEFORE.search(before) or _RESULT_AFTER.match(text, group.end):
            return False
        return group.values[0] not in self._results(clause.before, clause.reply)[
            -1:
        ] and not self._question.is_answered_by(text)

    def _is_passing_mention(self, candidates: Sequence[Group], text: str, clause: Clause) -> bool:
        """Whether the first number only sets the scene, as in "3 friends each get 12" and "2 hours = 120 minutes"."""
        first, second = candidates[0], candidates[1]
        between = text[first.end : second.start]
        if _EQUALS_BEFORE.search(between) and "," not in between:
            return True
        if "," in between or _is_circumstance(second, text):
            return False
        results = self._results(clause.before, clause.reply)
        return first.values[0] in self._given and first.values[0] not in results

    def _narrow(self, candidates: list[Group], text: str, clause: Clause) -> list[Group]:
        """Keep those of a clause's numbers that are most likely its point. Each test that tells them apart counts."""
        if _ASKS_FOR_PERCENT.search(self._question.request):
            candidates = [group for group in candidates if _PERCENT.match(text, group.end)] or candidates
        results = [group for group in candidates if _EQUALS_BEFORE.search(_before(group, text))]
        if results:
            later = [group for group in candidates if group.start > results[-1].start]
            return [group for group in later if _RESULT_BEFORE.search(_before(group, text))][-1:] or results[-1:]
        # In "It is 10%, leaving 90%", either may be what was asked for.
        if _IS_AND_LEAVING.search(text) and not _ASKS_WHAT_IS_LEFT.search(self._question.request):
            return candidates
        computed = self._results(clause.before, clause.reply)
        tests = (
            lambda group: self._has_asked_unit(group.mentions[0], clause, after="how many "),
            lambda group: group.values[0] in computed[-1:],
            lambda group: not _is_circumstance(group, text),
            lambda group: bool(_RESULT_AFTER.match(text, group.end)),
            lambda group: bool(_RESULT_BEFORE.search(_before(group, text))),
            lambda group: group.values[0] not in self._given or group.values[0] in computed,
        )
        for test in tests:
            candidates = list(filter(test, candidates)) or candidates
        return candidates

    def _has_asked_unit(self, mention: Mention, clause: Clause, after: str = "") -> bool:
        """Whether the word after a number stands in the question's request too, and there follows `after`."""
        unit = _UNIT.match(clause.words, mention.end)
        request = self._question.request.replace("percent", "%")
        return unit is not None and unit[1] not in ("or", "and") and after + unit[1].removesuffix("s") in request

    def _results(self, text: str, reply: str) -> list[str]:
        """Return the values that follow an equals sign in a text."""
        text = text.lower()
        numbers = (numerals.NUMBER.match(text, equals.end()) for equals in _RESULT.finditer(text))
        return [self._value(number, reply) for number in numbers if number]

    @cached_property
    def _given(self) -> set[str]:
        """The numbers in the question."""
        text = self._question.text
        in_digits = {self._value(number, text) for number in numerals.NUMBER.finditer(text)}
        in_words = map(numerals.value_of_words, numerals.NUMBER_IN_WORDS.findall(text))
        return in_digits | set(map(numerals.write_number, in_words))


def _before(group: Group, text: str) -> str:
    return text[max(group.start - 30, 0) : group.start]


def _is_operand(group: Group, text: str) -> bool:
    return bool(_OPERATOR_BEFORE.search(_before(group, text)) or _OPERATOR_AFTER.match(text, group.end))


def _is_circumstance(group: Group, text: str) -> bool:
    """Whether a number says when, for how long or of how many, as in "in 4 weeks"."""
    return bool(_CIRCUMSTANCE_BEFORE.search(_before(group, text)) or _CIRCUMSTANCE_AFTER.match(text, group.end))


def _is_range(groups: Sequence[Group], text: str) -> bool:
    """Whether the clause's only numbers are the ends of a range, as in "7 to 8"."""
    if len(groups) != 2 or re.search("(?<!where )from", _before(groups[0], text)):
        return False
    return bool(_RANGE.fullmatch(text[groups[0].end : groups[1].start].rstrip("$€£")))


def _split_lists(groups: Sequence[Group], text: str, *, keep_first: bool) -> list[Group]:
    """Take apart the numbers that only happen to stand beside each other, as in "After day 3, 12 remain"."""
    split = []
    for group in groups:
        is_offered = group.are_alternatives or _before(group, text).rstrip("$€£").endswith("between ")
        if is_offered or len(group.mentions) == 1 or (keep_first and group is groups[0]):
            split.append(group)
        else:
            split += [Group([mention]) for mention in group.mentions]
    return split
