"""SQuAD's own JSON files, in which articles hold paragraphs, and paragraphs hold questions."""

from collections.abc import Iterator, Sequence
from typing import Any

from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError

# For each list, what messages call one of its items.
_LEVELS = {"data": "article", "paragraphs": "paragraph", "qas": "question"}


def flatten_squad(rows: list[Row]) -> list[Row]:
    """Return a row for each question, with its paragraph's and its article's fields. Other rows stay as they are."""
    if not _holds_questions(rows[0].values):
        return rows
    questions = [question for row in rows for question in _questions(row)]
    if not questions:
        raise InputError(f"{rows[0].file} holds no questions.")
    return questions


def _holds_questions(fields: Any) -> bool:
    if not isinstance(fields, dict):
        return False
    if isinstance(fields.get("qas"), list):
        return "context" in fields
    level = _level(fields)
    return level is not None and any(map(_holds_questions, fields[level]))


def _level(fields: dict[str, Any]) -> str | None:
    return next((level for level in _LEVELS if isinstance(fields.get(level), list)), None)


def _questions(row: Row) -> Iterator[Row]:
    level = _level(row.values)
    if level is None:
        yield row
        return
    shared = {column: cell for column, cell in row.values.items() if column != level}
    items: Sequence[Any] = row.values[level]
    for number, item in enumerate(items, 1):
        name = f"{_LEVELS[level]} {number}"
        if not isinstance(item, dict):
            raise row.error(f"its {name} must be an object, not {item!r:.60}.")
        yield from _questions(Row(shared | item, row.file, f"{row.place}, {name}"))
