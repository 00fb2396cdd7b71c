"""Tells from a dataset's references what kind of answer it expects, and which scorer suits that."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from airflow_compass.datasets.prompts.layout import Layout
from airflow_compass.datasets.rows import Row
from airflow_compass.fields import as_text

AnswerKind = Literal["choice", "number", "short_text", "open"]

_MAX_SHORT_TEXT = 100
# It matches neither 007 nor 1.10.2, which are names.
_ORDINARY_NUMBER = re.compile(r"[-+−]?[$€£¥]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?%?")
_ANY_NUMBER = re.compile(r"[-+−]?\d+(?:[.,' \xa0\u202f]\d+)*")
# Such as 1.234,5 or 1.234.567 or 0,5.
_REGIONAL_NUMBER = re.compile(
    r"[-+−]?(?:\d{1,3}(?:[.' \xa0\u202f]\d{3})+,\d+|\d{1,3}(?:[.' \xa0\u202f]\d{3}){2,}|\d+,\d+)"
)
# Such as 1 234 or 1'234.5.
_SPACED_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[' \xa0\u202f]\d{3}(?:\.\d+)?")
# Such as 1,250 or 1.250, whose mark may set off either thousands or decimals.
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def detect_answer_kind(layout: Layout, rows: Sequence[Row]) -> AnswerKind:
    """Return the kind of answer that the rows expect. The scorer has no say, so changing it changes no prompt."""
    column = layout.answer
    if layout.options:
        return "choice"
    if column is None:
        return "open"
    if layout.messages:
        return "number" if all(_all_turns_are_numbers(row[column]) for row in rows) else "short_text"
    if len(_rows_without_a_number(rows, column)) <= len(rows) / 2:
        return "number"
    longest = max((len(row[column]) for row in rows if isinstance(row[column], str)), default=0)
    return "short_text" if longest <= _MAX_SHORT_TEXT else "open"


def default_scorer(layout: Layout, kind: AnswerKind, rows: Sequence[Row]) -> str | dict[str, Any]:
    """Return the scorer for a dataset that names none. Refuse references that it could misread."""
    column = layout.require_answer()
    if kind == "number":
        if not layout.messages:
            _refuse_text_among_numbers(rows, column)
        _refuse_ambiguous_numbers(rows, column)
    elif kind != "choice":
        _refuse_regional_numbers(rows, column)
    if layout.has_rotations:
        return {"choice": {"circular": True}}
    return kind if kind in ("choice", "number") else "exact"


def _all_turns_are_numbers(reference: Any) -> bool:
    answers = reference if isinstance(reference, list) else [reference]
    return all(_ORDINARY_NUMBER.fullmatch(as_text(answer).strip()) for answer in answers if answer not in (None, ""))


def _rows_without_a_number(rows: Sequence[Row], column: str) -> list[Row]:
    """Return the rows whose reference is neither empty nor an ordinary number."""
    return [row for row in rows if (text := row.text(column).strip()) and not _ORDINARY_NUMBER.fullmatch(text)]


def _refuse_text_among_numbers(rows: Sequence[Row], column: str) -> None:
    if exceptions := _rows_without_a_number(rows, column):
        raise exceptions[0].error(
            f"most answers are numbers, but {exceptions[0].text(column)!r} is not. "
            "Mend it, or choose in the spec: scorer: exact, or scorer: number."
        )


def _refuse_ambiguous_numbers(rows: Sequence[Row], column: str) -> None:
    """Refuse 1,250 in a file with semicolons, which spreadsheets write where the comma is the decimal mark."""
    texts = [row.text(column).strip() for row in rows]
    point_is_decimal_mark = any("." in text and not _AMBIGUOUS_NUMBER.fullmatch(text) for text in texts)
    if point_is_decimal_mark:
        return
    for row, text in zip(rows, texts, strict=True):
        if row.delimiter == ";" and _AMBIGUOUS_NUMBER.fullmatch(text):
            raise row.error(
                f"the answer {text!r} can be read in two ways. "
                "If the point is the decimal mark, set scorer: number. Otherwise mend it."
            )


def _refuse_regional_numbers(rows: Sequence[Row], column: str) -> None:
    """Refuse numbers as continental Europe writes them, which would otherwise be compared as text."""
    texts = [row.text(column).strip() for row in rows]
    numbers = [text for text in texts if _ANY_NUMBER.fullmatch(text)]
    if len(numbers) <= len(texts) / 2:
        return
    for row, text in zip(rows, texts, strict=True):
        if _REGIONAL_NUMBER.fullmatch(text) or _SPACED_NUMBER.fullmatch(text):
            raise row.error(
                f"the answer {text!r} looks like a number. "
                "Write numbers like 1234.5, or set scorer: exact to compare them as text."
            )
