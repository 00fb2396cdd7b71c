"""Mathematical expressions, in LaTeX or in plain text."""

import re
from collections.abc import Iterator, Sequence

from airflow_compass.scoring.answers import markup, numerals
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, FORMULA, Clause
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention, leads
from airflow_compass.scoring.answers.kinds.numbers import Numbers
from airflow_compass.scoring.answers.questions import Question

_NAME = r"(?:sqrt|cbrt|exp|ln|log|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|pi|infinity|inf|thousand|million|billion|mod)"
_IN_WORDS = {
    "times": "*",
    "plus": "+",
    "minus": "-",
    "negative": "-",
    "divided by": "/",
    "over(?= \\S+$)": "/",
    "squared": "^2",
    "cubed": "^3",
    "(?:the )?(?:square )?root(?: of)?": "√",
}
_NOT_A_PRODUCT = "st|nd|rd|th|cm|mm|km|kg|is|to|of|or|in|so"
_PIECES = [
    # An operation in words counts only before its operand.
    rf"(?:{'|'.join(_IN_WORDS)})\b(?=(?<=ed)| (?:[\d(]|pi|sqrt|the |[a-z]\b))",
    r"(?<=\d )and(?= \d+/\d)",
    r"\\text\w*\{[^{}]{0,100}\}|\\[A-Za-z]+|\\[{}%,!; \\]",
    r"\d++(?:[.,:]\d++)*+|\.\d++|(?<=[\d)])!",
    rf"{_NAME}(?![A-Za-z])",
    # Two letters beside a digit or an operator are a product, as in 2ab.
    rf"(?:(?<=\d)|(?<=[-+*/^({{=])|(?<=[-+*/=] ))(?!{_NOT_A_PRODUCT})[a-z]{{2}}(?![A-Za-z])",
    r"[a-z]{2}(?=\^| ?[-+*/=] )",
    r"(?<![A-Za-z'À-ɏ])[A-Za-z](?![A-Za-z'À-ɏ]|-[a-z]{3})",
    r"[-+*/^_=<>|%°()\[\]{}±×÷·√∛π∞≤≥≠≈∪∩∈α-ω²³¹⁰-⁹⁻₀-₉¼½¾⅓⅔]",
]
_PIECE = f"(?:{'|'.join(_PIECES)})"
_PLAIN_EXPRESSION = re.compile(rf"{_PIECE}(?:(?:,? )?{_PIECE}|,(?=[-(\w])){{0,400}}+")
_LOOKS_LIKE_MATHS = re.compile(rf"[\d\\π∞½]|\b{_NAME}\b|\w ?[-+*/^=<>] ?\w")
# An article, a pronoun or the start of a remark, which a plain expression takes in at its edge.
_STRAY_START = re.compile(r"(?:[aAI] (?=[\d(])|[-)\]>=*] |[)\]])+")
_STRAY_END = re.compile(r"(?:,? [aI]|,? ?[(\[]| [-=*/+]|,)+$")
_EQUATION = re.compile(r"([A-Za-z]|\\[a-z]+)(?:_\{?\d\}?)? ?= ?(.+)")
_SOLVED_FOR = re.compile(r"([A-Za-z])(?:_\{?\d\}?)? ?= ?\$?$")
_RESULT_BEFORE = re.compile(
    words.any_of("""
        is | are | be | equals? | equal to | gets? | gives? | obtain | yields? | have | has | (?:simplifies|reduces) to
        [:是为得] | 等于
    """)
    + "[ :]*$"
)
_CONDITION_BEFORE = re.compile(r"\b(?:for(?: all| every| any)?|when|where|at|with|of|if|as|in|after|over) $")
_BOLD_MATHS = re.compile(r"\\(?:mathbf|boldsymbol|textbf)\{([\d.,]+)\}")
_WORDS_ALONE = re.compile(r"[\s:]*([^\W\d]+(?: [^\W\d]+)?)[.。]? *")


class Expressions(Kind):
    """A mathematical answer, as the reply writes it. Its parts, such as several roots, are joined by commas."""

    is_worked_out = True

    def __init__(self, question: str = "") -> None:
        self._numbers, self._question = Numbers(question), Question(question)
        self._asked_letters = re.findall(
            r"(?:values? of|find|what(?: is)?|which|solve for|determine) \W{0,2}([a-z])\b", question.lower()
        )

    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        text = clause.text
        mentions: list[Mention] = []
        position = 0
        for formula in FORMULA.finditer(text):
            mentions += _plain_expressions(clause, position, formula.start())
            content = formula[0].strip("$") if formula[0].startswith("$") else formula[0][2:-2]
            if content.strip(" .,") and clause.words[formula.start()] != ASIDE:
                mentions.append(Mention(formula.start(), formula.end(), content.strip().rstrip(".,")))
            position = formula.end()
        mentions += _plain_expressions(clause, position, len(text))
        if not mentions:
            mentions = self._numbers.mentions(clause, announced=announced)
        if not mentions and announced and (name := _WORDS_ALONE.fullmatch(text)):
            mentions.append(Mention(name.start(1), name.end(1), name[1]))
        return mentions

    def combine(self, group: Group, clause: Clause) -> Answer:
        if len(group.values) == 1:
            return Answer(group.values[0])
        if not group.are_alternatives:
            return Answer(", ".join(group.values))
        numbers = {numerals.parse_number(markup.without_latex(value)) for value in group.values}
        if len(numbers) == 1 and None not in numbers:
            return Answer(group.values[0])
        # "x = 2 or x = 3" gives two roots, where "2 or 3" gives two guesses.
        unknowns = {_unknown(mention, clause) for mention in group.mentions}
        is_guess = re.search(words.MAYBE, clause.words[group.start : group.end])
        if len(unknowns) > 1 or None in unknowns or is_guess:
            return NO_ANSWER
        return Answer(", ".join(root[2] if (root := _EQUATION.fullmatch(value)) else value for value in group.values))

    def choose(self, groups: Sequence[Group], clause: Clause, *, announced: bool) -> Answer | None:
        if len(groups) == 1 or (announced and leads(groups[0], clause)):
            return self.combine(groups[0], clause)
        if all(len(group.mentions) == 1 and _is_arithmetic(group.values[0]) for group in groups):
            number_groups = [
                group for group in self._numbers.groups(clause, announced=announced) if not group.is_denied
            ]
            if number_groups:
                return self._numbers.choose(number_groups, clause, announced=announced)
        unconditional = [group for group in groups if not _CONDITION_BEFORE.search(_before(group, clause))] or groups
        results = [
            group for group in unconditional if _RESULT_BEFORE.search(_before(group, clause)) or "=" in group.values[0]
        ]
        unknowns = {_unknown(group.mentions[0], clause) for group in results}
        if len(unknowns) > 1 and None not in unknowns:
            results = [group for group in results if _unknown(group.mentions[0], clause) in self._asked_letters]
            return self.combine(results[0], clause) if len(results) == 1 else UNCLEAR
        if results or len(unconditional) == 1:
            return self.combine((results or unconditional)[-1], clause)
        return UNCLEAR

    def extend(self, answer: str, more: str) -> Answer:
        return Answer(answer if more == answer else f"{answer}, {more}")

    def unbox(self, content: str) -> Answer:
        number, _, scale = content.rpartition(" ")
        if number and scale.isalpha() and re.search(rf"\b(?:in|how many) {scale}", self._question.request):
            content = number
        return Answer(_BOLD_MATHS.sub(r"\1", content))


def _plain_expressions(clause: Clause, start: int, end: int) -> Iterator[Mention]:
    """Yield the runs of mathematics in a part of a clause that has no formula."""
    text = clause.text
    for run in _PLAIN_EXPRESSION.finditer(text, start, end):
        first, last = run.start(), run.end()
        if stray := _STRAY_START.match(text, first, last):
            first = stray.end()
        last = _end_before_remark(clause, first, last)
        if stray := _STRAY_END.search(text[max(first, last - 10) : last]):
            last -= len(stray[0])
        value = text[first:last].strip()
        if value.count(")") + value.count("]") > value.count("(") + value.count("["):
            value = value.rstrip(")")
        is_alone = len(value) == 1 and not text[last:].strip(" .") and value.isalpha()
        if first < last and (_LOOKS_LIKE_MATHS.search(value) or is_alone) and not _is_in_remark(clause, first, last):
            yield Mention(first, last, _in_signs(value))


def _in_signs(expression: str) -> str:
    """Write the operations that an expression spells out, as in "5 times pi", with their signs."""
    for spelling, sign in _IN_WORDS.items():
        expression = re.sub(rf"\b{spelling}\b", sign, expression)
    return expression.replace(" and ", " ").replace("√ ", "√")


def _end_before_remark(clause: Clause, start: int, end: int) -> int:
    """Return where an expression ends that runs into a remark in brackets."""
    if end < len(clause.words) and clause.words[end] == ASIDE and clause.words[start] != ASIDE:
        return len(clause.words[start:end].rstrip(ASIDE).rstrip()) + start
    return end


def _is_in_remark(clause: Clause, start: int, end: int) -> bool:
    if clause.words[start] != ASIDE:
        return False
    return clause.text[start] != "(" or ")" not in clause.text[start:end]


def _unknown(mention: Mention, clause: Clause) -> str | None:
    """Return the x of a value that is given as x = 3."""
    equation = _EQUATION.fullmatch(mention.value) or _SOLVED_FOR.search(clause.text[: mention.start][-12:])
    return equation[1] if equation else None


def _is_arithmetic(value: str) -> bool:
    """Whether a value is a number, or a sum that is worked out to one."""
    return bool(re.fullmatch(r"[-+*/×÷=%\d ,.]+", value))


def _before(group: Group, clause: Clause) -> str:
    return clause.words[max(group.start - 30, 0) : group.start]
