"""Reads the options of a multiple-choice row, and works out which of them the reference names."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from airflow_compass.datasets.nested import parse_literal
from airflow_compass.datasets.prompts.usual_columns import OPTIONS_COLUMNS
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
_LABEL_AND_TEXT_KEYS = (("label", "text"), ("key", "value"), ("key", "text"), ("id", "text"))


def detect_option_columns(columns: Columns) -> list[str]:
    """Return a series of columns such as A, B, C or option_1, option_2, or else one column that lists the options."""
    for prefix, labels in _COLUMN_SERIES:
        series = []
        for label in labels:
            column = columns.detect(prefix + label)
            if not column:
                break
            series.append(column)
        if len(series) > 1:
            return series
    list_column = columns.detect(*OPTIONS_COLUMNS)
    return [list_column] if list_column else []


def read_options(row: Row, columns: Sequence[str]) -> list[str]:
    """Return a row's options, from a column for each or from one column that lists them."""
    cells = _read_list(row, columns[0])[0] if len(columns) == 1 else row.cells(columns)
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
    return bool(named_positions(row, columns, row[answer_column]))


def named_positions(row: Row, columns: Sequence[str], reference: Any) -> set[int]:
    """Return the options that a reference could name, each in some notation. None if the columns hold no options."""
    try:
        options = read_options(row, columns)
    except InputError:
        return set()
    answer = _as_answer(reference, options)
    positions = {locate(answer, options) for locate in _NOTATIONS.values()}
    positions.add(_locate_by_label(answer, _read_labels(row, columns)))
    return {position for position in positions if position is not None}


def locate_option(
    row: Row, columns: Sequence[str], options: list[str], answer: str, notation: str | None
) -> int | None:
    """Return the position of the option that an answer names in a notation, or else by its label or its text."""
    if notation in _NOTATIONS:
        return _NOTATIONS[notation](answer, options)
    labels = _read_labels(row, columns)
    position = _locate_by_label(answer, labels) if labels else _locate_by_letter(answer, options)
    return _locate_by_text(answer, options) if position is None else position


def answer_positions(
    rows: Sequence[Row],
    columns: Sequence[str],
    options: Sequence[list[str]],
    references: Sequence[Any],
    notation: str | None,
) -> list[int]:
    """Return the position of each row's right option.

    Args:
        rows: The rows.
        columns: The options' columns.
        options: The options of each row.
        references: The reference of each row.
        notation: The spec's `answer_is`. Without it, every notation that fits all the rows must give the same result.
    """
    answers = list(map(_as_answer, references, options))
    labels = [_read_labels(row, columns) for row in rows]
    (first_notation, positions), *other_readings = _possible_readings(answers, options, labels, notation).items()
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


def _as_answer(reference: Any, options: list[str]) -> str:
    """Return a reference as text. A list of one item, as OpenAI Evals has it, stands for that item."""
    text = as_text(reference).strip()
    if text.startswith("[") and text not in options:
        items = parse_literal(text)
        if isinstance(items, list) and len(items) == 1:
            return as_text(items[0]).strip()
    return text


def _possible_readings(
    answers: Sequence[str], options: Sequence[list[str]], labels: Sequence[list[str]], notation: str | None
) -> dict[str, list[int | None]]:
    """Return the positions that the answers name, for each notation that they may be written in."""
    if notation in _NOTATIONS and not (notation == "letter" and any(labels)):
        return {notation: list(map(_NOTATIONS[notation], answers, options))}
    readings = {name: list(map(locate, answers, options)) for name, locate in _NOTATIONS.items()}
    by_label = list(map(_locate_by_label, answers, labels))
    if any(position is not None for position in by_label):
        # The file's own labels take the place of letters and numbers.
        if None not in by_label:
            return {"letter": by_label}
        readings = {"letter": by_label, "text": readings["text"]}
    if complete_readings := {name: positions for name, positions in readings.items() if None not in positions}:
        return complete_readings
    # No one notation fits all the rows. People mix letters and texts, but not numbers.
    letter_or_text = zip(readings["letter"], readings["text"], strict=True)
    return {"letter": [by_text if by_letter is None else by_letter for by_letter, by_text in letter_or_text]}


def _read_labels(row: Row, columns: Sequence[str]) -> list[str]:
    return _read_list(row, columns[0])[1] if len(columns) == 1 else []


def _read_list(row: Row, column: str) -> tuple[list[Any], list[str]]:
    """Return the options that one cell lists, and their labels if the file gives them labels of its own."""
    value = row[column]
    if isinstance(value, str):
        value = parse_literal(value)
    if isinstance(value, dict):
        if sorted(map(str, value)) == list(LETTERS[: len(value)]):
            return [value[letter] for letter in sorted(value)], []
        if labelled := _labelled_options(value):
            return labelled
    if not isinstance(value, list | tuple):
        raise row.error(f'{column} must hold a list such as ["yes", "no"]. If it holds no options, set choices: [].')
    if not value or not isinstance(value[0], dict):
        return list(value), []
    for label_key, text_key in _LABEL_AND_TEXT_KEYS:
        if all(isinstance(item, dict) and label_key in item and text_key in item for item in value):
            return [item[text_key] for item in value], _labels_if_distinct([item[label_key] for item in value])
    # Shown whole, an object could tell the model which option is right.
    raise row.error(f"the options in {column} are objects. Name the field of their text, as in choices: {column}.text.")


def _labelled_options(value: dict[str, Any]) -> tuple[list[Any], list[str]] | None:
    """Read {"text": [...], "label": [...]}, as ARC has it on the Hub, or an object with a short key for each option."""
    for label_key, text_key in _LABEL_AND_TEXT_KEYS:
        labels, texts = value.get(label_key), value.get(text_key)
        if isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts):
            return texts, _labels_if_distinct(labels)
    if all(len(key) <= 2 and not isinstance(text, dict | list) for key, text in value.items()):
        return list(value.values()), list(value)
    return None


def _labels_if_distinct(cells: Sequence[Any]) -> list[str]:
    labels = [as_text(cell).strip() for cell in cells]
    return labels if len(set(labels)) == len(labels) else []


def _locate_by_label(answer: str, labels: list[str]) -> int | None:
    return _locate_by_text(answer.strip("()[]."), [label.strip("()[].") for label in labels]) if labels else None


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
