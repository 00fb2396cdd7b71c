"""Finding the mathematical expression that a reply gives as its answer."""

import itertools
import re
from collections.abc import Sequence
from functools import partial

from airflow_compass.scoring.answers import prose
from airflow_compass.scoring.answers.numbers import extract_number
from airflow_compass.scoring.answers.prose import HEDGED
from airflow_compass.scoring.answers.stated import Box, boxes, last_statement, stated_answer, strip_markup

_FORMULA = re.compile(r"(?<!\\)\$\$?((?:\\.|[^$\\])+?)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.S)
_BETWEEN_PARTS = re.compile(r"(?:[\s$,，、;]|\\[()\[\]]|\\quad|\\text\{|\}|\band\b|和|\b[a-z](?:_\d)? ?=)*")
_BETWEEN_GUESSES = re.compile(rf"[\s$,\\()]*(?:{prose.HEDGE_WORD}|maybe|perhaps)(?: maybe| perhaps)?[\s$\\()]*")
_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|log|inf)[A-Za-z]{3,}|\b(?:or|is|of|so|to)\b|[\u4e00-\u9fff]")
_NEGATED = re.compile(r"(?:\bnot|n't|不是)[\s$\\(]*$")
_LONGEST_BARE_EXPRESSION = 200
_OPERATOR_SPELLINGS = {r"\\times|\\cdot|[×x]": "*", r"\\div|÷": "/", "−": "-", r"\\left|\\right": ""}


def extract_expression(reply: str, *, cut_off: bool = False) -> str | None:
    """Return the reply's last box or stated answer, or else the formula or number that it ends on.

    In a reply that was cut off, only a box or a stated answer counts.
    """
    return prose.final_answer(reply, partial(_read, cut_off=cut_off))


def extract_arithmetic(reply: str) -> str | None:
    """Return the stated answer or the last line in Python's notation, if it holds only whole numbers and + - * /."""
    text = prose.before_next_question(reply).strip()
    equation = stated_answer(text) or strip_markup(text.rpartition("\n")[2])
    expression = strip_markup(equation.partition("=")[0])
    for spelling, operator in _OPERATOR_SPELLINGS.items():
        expression = re.sub(spelling, operator, expression)
    return expression if re.fullmatch(r"[\d\s()+*/-]{1,200}", expression) else None


def _read(text: str, *, cut_off: bool) -> str | None:
    answer_boxes = [
        box for box in boxes(text) if box.content and not _NEGATED.search(text[max(box.start - 12, 0) : box.start])
    ]
    statement = last_statement(text)
    if statement and (not answer_boxes or statement.position > answer_boxes[-1].end):
        expression = _stated_expression(statement.line, after_box=bool(answer_boxes))
        if expression is not None:
            return expression
    if answer_boxes:
        return _join_last_boxes(text, answer_boxes)
    last_line = text.strip().rpartition("\n")[2]
    # A box that is never closed was cut off too.
    if cut_off or "\\boxed" in text or prose.DECLINE.search(last_line) or last_line.endswith("?"):
        return None
    return _closing_expression(text)


def _closing_expression(text: str) -> str | None:
    """Return what a reply without a box or a statement ends on."""
    formulas = list(_FORMULA.finditer(text))
    if formulas and not re.search(r"\d", text[formulas[-1].end() :]):
        previous_end = formulas[-2].end() if len(formulas) > 1 else 0
        lead_in = text[previous_end : formulas[-1].start()]
        if _NEGATED.search(lead_in) or _BETWEEN_GUESSES.fullmatch(lead_in):
            return None
        return _formula_content(formulas[-1])
    if len(text) < _LONGEST_BARE_EXPRESSION and "\n" not in text.strip() and not _WORD.search(text):
        return strip_markup(text)
    return extract_number(text)


def _join_last_boxes(text: str, answer_boxes: Sequence[Box]) -> str:
    """Boxes that stand side by side are one answer in parts, unless "or" makes them guesses."""
    parts = [answer_boxes[-1].content]
    for later, earlier in itertools.pairwise(reversed(answer_boxes)):
        between = text[earlier.end : later.start]
        if _BETWEEN_GUESSES.fullmatch(between) and earlier.content not in parts:
            return HEDGED
        if not _BETWEEN_PARTS.fullmatch(between) or not re.search("[,，、和]|and", between):
            break
        if earlier.content not in parts:
            parts.insert(0, earlier.content)
    return ", ".join(parts)


def _stated_expression(line: str, *, after_box: bool) -> str | None:
    """Read the line after "the answer is". It overrules an earlier box only if it opens with an expression."""
    if json_string := re.fullmatch(r'"(.*)"[,}\s]*', line):
        line = json_string[1].replace("\\\\", "\\")
    line = re.split(r"\.\s+(?=[A-Z])|。", line, maxsplit=1)[0].replace("**", "").strip()
    if re.match(r"not\b|不是", line) or prose.DECLINE.search(line):
        return None if after_box else HEDGED
    if formulas := list(_FORMULA.finditer(line)):
        lead_in = line[: formulas[0].start()]
        if not lead_in or not (after_box or re.search(r"\d", lead_in)):
            return _join_first_formulas(line, formulas)
    if not _WORD.search(line):
        return strip_markup(line) or None
    if after_box and not re.match(r"-?\d", line):
        return None
    if not re.search(r"\d", line):
        return strip_markup(line) if len(line.split()) <= 2 and not line.endswith(":") else None
    return extract_number(f"The answer is {line}") or HEDGED


def _join_first_formulas(line: str, formulas: Sequence[re.Match[str]]) -> str:
    """Formulas that stand side by side are one answer in parts, unless "or" makes them guesses."""
    parts = [_formula_content(formulas[0])]
    for previous, formula in itertools.pairwise(formulas):
        between = line[previous.end() : formula.start()]
        if _BETWEEN_GUESSES.fullmatch(between):
            return HEDGED
        if not _BETWEEN_PARTS.fullmatch(between):
            break
        parts.append(_formula_content(formula))
    return ", ".join(parts)


def _formula_content(formula: re.Match[str]) -> str:
    return (formula[1] or formula[2] or formula[3]).strip().rstrip(".,")
