"""The options of a multiple-choice row, and which of them the reference names."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text
from airflow_compass.records import LETTERS

_LETTER = re.compile(r"[(\[]?([A-Za-z])(?:[)\].:]\s*(.*))?", re.S)
_FULL_WIDTH = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_NUMBERINGS = (("", "option", "choice"), LETTERS), (("option", "choice"), [str(number) for number in range(1, 27)])


def detect_option_columns(columns: Columns) -> list[str]:
    for prefixes, labels in _NUMBERINGS:
        for prefix in prefixes:
            found = list(itertools.takewhile(bool, (columns.find(prefix + label) for label in labels)))
            if len(found) > 1:
                return [name for name in found if name]
    listed = columns.find("choices", "options")
    return [listed] if listed else []


def options_of(row: Row, columns: Sequence[str]) -> list[str]:
    values = _listed(row, columns[0]) if len(columns) == 1 else [row.get(column) for column in columns]
    options = [as_text(value).strip() for value in values]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        raise row.error(f"option {LETTERS[options.index('')]} is empty. Fill it, or move the later ones up.")
    if not 2 <= len(options) <= len(LETTERS):
        raise row.error(f"a question needs 2 to {len(LETTERS)} options in {', '.join(columns)}, not {len(options)}.")
    return options


def names_an_option(row: Row, columns: Sequence[str], answer_column: str) -> bool:
    try:
        options = options_of(row, columns)
    except InputError:
        return False
    return any(read(row.text(answer_column).strip(), options) is not None for read in _FORMS.values())


def answer_positions(rows: Sequence[Row], options: Sequence[list[str]], column: str, form: str | None) -> list[int]:
    """The right option of each row. The rows decide together how their references are written."""
    answers = [row.text(column).strip() for row in rows]
    readings = {
        name: [read(answer, own) for answer, own in zip(answers, options, strict=True)]
        for name, read in _FORMS.items()
        if form in (None, name)
    }
    whole = {name: reading for name, reading in readings.items() if None not in reading}
    if not whole and form is None:
        mixed = zip(readings["letter"], readings["text"], strict=True)
        whole = {"letter": [by_text if by_letter is None else by_letter for by_letter, by_text in mixed]}
    (first_name, first), *others = (whole or readings).items()
    for number, row in enumerate(rows):
        if first[number] is None:
            raise row.error(
                f"the answer {answers[number]!r} names none of the {len(options[number])} options. "
                "Write its letter or its text. If the file has no options, set choices: []."
            )
        for name, reading in others:
            if reading[number] != first[number]:
                raise row.error(
                    f"the answer {answers[number]!r} can be read in two ways. "
                    f"Say which in the spec: answer_is: {first_name}, or answer_is: {name}."
                )
    return [position for position in first if position is not None]


def _listed(row: Row, column: str) -> list[Any]:
    value = row[column]
    if isinstance(value, str):
        # Python would join ['a' 'b'], as NumPy prints a list, into one option.
        for parse in (json.loads, *(() if re.search(r"['\"]\s+['\"]", value) else (ast.literal_eval,))):
            with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                value = parse(value)
                break
    if isinstance(value, dict) and sorted(map(str, value)) == list(LETTERS[: len(value)]):
        value = [value[letter] for letter in sorted(value)]
    if not isinstance(value, list | tuple):
        raise row.error(f'{column} must hold a list such as ["yes", "no"]. If it holds no options, set choices: [].')
    return list(value)


def _by_letter(answer: str, options: list[str]) -> int | None:
    found = _LETTER.fullmatch(answer.translate(_FULL_WIDTH))
    position = LETTERS.index(found[1].upper()) if found else len(options)
    if not found or position >= len(options):
        return None
    return position if found[2] in (None, "", ".", options[position].translate(_FULL_WIDTH)) else None


def _by_text(answer: str, options: list[str]) -> int | None:
    if answer in options:
        return options.index(answer)
    folded = [option.casefold() for option in options]
    return folded.index(answer.casefold()) if folded.count(answer.casefold()) == 1 else None


def _by_index(first: int) -> Callable[[str, list[str]], int | None]:
    def read(answer: str, options: list[str]) -> int | None:
        found = re.fullmatch(r"([0-9]{1,2})(?:\.0)?", answer)
        return int(found[1]) - first if found and 0 <= int(found[1]) - first < len(options) else None

    return read


_FORMS = {"letter": _by_letter, "text": _by_text, "index_from_0": _by_index(0), "index_from_1": _by_index(1)}
