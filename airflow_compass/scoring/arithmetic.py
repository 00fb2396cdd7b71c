"""Puzzles such as the game of 24: an expression that uses each of the row's `numbers` once and equals the reference."""

import ast
import operator
import re
from fractions import Fraction

from airflow_compass.records import Sample
from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.scoring.answers.kinds.sums import Sums
from airflow_compass.scoring.answers.reader import read_answer
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


class ArithmeticScorer(Scorer):
    """Works the reply's expression out in exact fractions."""

    VERSION = 2
    reads_row = True
    traits = ScorerTraits(needs_whole_reply=True)

    def objection(self, sample: Sample) -> str | None:
        return None if "numbers" in sample.row else "the arithmetic scorer needs a column 'numbers'"

    def right_reply(self, sample: Sample) -> None:
        return None

    def answer_form(self, sample: Sample) -> str:
        return "one expression of whole numbers, brackets and + - * /"

    def score(self, attempt: Attempt) -> Score:
        expression, is_unclear = read_answer(attempt.reply.text, Sums())
        if expression is None:
            return Score(unclear=is_unclear)
        if _sorted_numbers(expression) != _sorted_numbers(str(attempt.sample.row["numbers"])):
            return accuracy(expression, correct=False)
        try:
            value = _evaluate(ast.parse(expression.strip(), mode="eval").body)
        except (SyntaxError, ValueError, ZeroDivisionError):
            value = None
        return accuracy(expression, correct=value == Fraction(attempt.sample.reference))


def _sorted_numbers(text: str) -> list[str]:
    return sorted(re.findall(r"\d+", text))


def _evaluate(node: ast.expr) -> Fraction:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return Fraction(node.value)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return Fraction(_OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right)))
    raise ValueError("Only whole numbers and the four operations are allowed.")
