"""Reads the options of a multiple-choice row, and works out which of them the reference names."""

import ast
import contextlib
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text
from airflow_compass.records import LETTERS

_LETTER_POSITIONS = {letter: position for position, letter in enumerate(LETTERS)}
_NUMBERS = [str(number) for number in range(1, len(LETTERS) + 1)]
_COLUMN_SERIES = [("", LETTERS), ("option", LETTERS), ("choice", LETTERS), ("option", _NUMBERS), ("choice", _NUMBERS)]
# Such as b, (B) or "B. Paris".
_LETTERED_ANSWER = re.compile(r"[(\[]?(?P<letter>[A-Za-z])(?:[)\].:]\s*(?P<text>.*))?", re.S)
_INDEX_ANSWER = re.compile(r"([0-9]{1,2})(?:\.0)?")
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ADJACENT_STRINGS = re.compile(r"['\"]\s+['\"]")


def detect_option_columns(columns: Columns) -> list[str]:
    """Return a series of columns such as A, B, C or option_1, option_2, or else one column that lists the options."""
    for prefix, labels in _COLUMN_SERIES:
        series = []
        for label in labels:
            column = columns.find(prefix + label)
            if not column:
                break
            series.append(column)
        if len(series) > 1:
            return series
    list_column = columns.find("choices", "options")
    return [list_column] if list_column else []


def read_options(row: Row, columns: Sequence[str]) -> list[str]:
    """Return a row's options, from a column for each or from one column that lists them."""
    cells = _read_list(row, columns[0]) if len(columns) == 1 else row.cells(columns)
    options = [as_text(cell).strip() for cell in cells]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        raise row.error(f"option {LETTERS[options.index('')]} is empty. Fill it, or move the later ones up.")
    if not 2 <= len(options) <= len(LETTERS):
        raise row.error(f"a question needs 2 to {len(LETTERS)} options in {', '.join(columns)}, not {len(options)}.")
    return options


def names_an_option(row: Row, columns: Sequence[str], answer_column: str) -> bool:
    """Tell whether the columns hold options, and the row's answer names one of them in any notation."""
    try:
        options = read_options(row, columns)
    except InputError:
        return False
    answer = row.text(answer_column).strip()
    return any(locate(answer, options) is not None for locate in _NOTATIONS.values())


def answer_positions(rows: Sequence[Row], options: Sequence[list[str]], column: str, notation: str | None) -> list[int]:
    """Return the position of each row's right option.

    Args:
        rows: The rows.
        options: The options of each row.
        column: The references' column.
        notation: The spec's `answer_is`. Without it, every notation that fits all the rows must give the same result.
    """
    answers = [row.text(column).strip() for row in rows]
    (first_notation, positions), *other_readings = _possible_readings(answers, options, notation).items()
    right_positions = []
    for index, position in enumerate(positions):
        if position is None:
            raise rows[index].error(
                f"the answer {answers[index]!r} names none of the {len(options[index])} options. "
                "Write its letter or its text. If the file has no options, set choices: []."
            )
        for other_notation, other_positions in other_readings:
            if other_positions[index] != position:
                raise rows[index].error(
                    f"the answer {answers[index]!r} can be read in two ways. "
                    f"Say which in the spec: answer_is: {first_notation}, or answer_is: {other_notation}."
                )
        right_positions.append(position)
    return right_positions


def _possible_readings(
    answers: Sequence[str], options: Sequence[list[str]], notation: str | None
) -> dict[str, list[int | None]]:
    """Return the positions that the answers name, for each notation that they may be written in."""
    if notation:
        return {notation: list(map(_NOTATIONS[notation], answers, options))}
    readings = {name: list(map(locate, answers, options)) for name, locate in _NOTATIONS.items()}
    if complete_readings := {name: positions for name, positions in readings.items() if None not in positions}:
        return complete_readings
    # No one notation fits all the rows. People mix letters and texts, but not numbers.
    letter_or_text = zip(readings["letter"], readings["text"], strict=True)
    return {"letter": [by_text if by_letter is None else by_letter for by_letter, by_text in letter_or_text]}


def _read_list(row: Row, column: str) -> list[Any]:
    value = row[column]
    if isinstance(value, str):
        value = _parse_literal(value)
    if isinstance(value, dict) and sorted(map(str, value)) == list(LETTERS[: len(value)]):
        value = [value[letter] for letter in sorted(value)]
    if not isinstance(value, list | tuple):
        raise row.error(f'{column} must hold a list such as ["yes", "no"]. If it holds no options, set choices: [].')
    return list(value)


def _parse_literal(text: str) -> Any:
    """Return the value that a text holds as JSON or as a Python literal, or else the text itself."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    # Python would join ['a' 'b'], as NumPy prints a list, into one option.
    if not _ADJACENT_STRINGS.search(text):
        with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return ast.literal_eval(text)
    return text


def _locate_by_letter(answer: str, options: list[str]) -> int | None:
    position = _LETTER_POSITIONS.get(answer)
    if position is not None:
        return position if position < len(options) else None
    match = _LETTERED_ANSWER.fullmatch(answer.translate(_FULL_WIDTH_TO_ASCII))
    if not match:
        return None
    position = _LETTER_POSITIONS[match["letter"].upper()]
    if position >= len(options):
        return None
    option = options[position].translate(_FULL_WIDTH_TO_ASCII)
    return position if match["text"] in (None, "", ".", option) else None


def _locate_by_text(answer: str, options: list[str]) -> int | None:
    if answer in options:
        return options.index(answer)
    folded = [option.casefold() for option in options]
    return folded.index(answer.casefold()) if folded.count(answer.casefold()) == 1 else None


def _locate_by_index(answer: str, options: list[str], *, first_index: int) -> int | None:
    match = _INDEX_ANSWER.fullmatch(answer)
    if not match:
        return None
    position = int(match[1]) - first_index
    return position if 0 <= position < len(options) else None


_NOTATIONS: dict[str, Callable[[str, list[str]], int | None]] = {
    "letter": _locate_by_letter,
    "text": _locate_by_text,
    "index_from_0": partial(_locate_by_index, first_index=0),
    "index_from_1": partial(_locate_by_index, first_index=1),
}
