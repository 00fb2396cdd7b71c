"""Expressions of whole numbers and the four operations, as puzzles such as the game of 24 ask for."""

import re
from collections.abc import Sequence

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers.answer import Answer
from airflow_compass.scoring.answers.clauses import Clause
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention

_OPERATOR = r"(?:[-+*/×÷x]|\\times|\\cdot|\\div)"
_OPERAND = r"(?:(?:\\left)?\( ?){0,9}\d{1,9}(?: ?(?:\\right)?\)){0,9}"
_SUM = re.compile(rf"(?<![\w.]){_OPERAND}(?: ?{_OPERATOR} ?{_OPERAND}){{1,30}}+(?!\.?\d)")
_SPELLINGS = {r"\\times|\\cdot|[×x]": "*", r"\\div|÷": "/"}


class Sums(Kind):
    """The answer is the expression in Python's notation, without the "= 24" after it."""

    is_worked_out = True

    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        mentions = []
        for written in _SUM.finditer(clause.text):
            expression = markup.without_latex(written[0])
            for spelling, operator in _SPELLINGS.items():
                expression = re.sub(spelling, operator, expression)
            mentions.append(Mention(written.start(), written.end(), expression))
        return mentions

    def choose(self, groups: Sequence[Group], clause: Clause, *, announced: bool) -> Answer | None:
        # Those after the first only work it out.
        return self.combine(groups[0], clause)
