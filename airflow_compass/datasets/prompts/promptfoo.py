"""promptfoo's test files, whose rows have variables and assertions in place of a question and a reference."""

import re
from collections.abc import Sequence
from typing import Any

from airflow_compass.datasets.nested import is_empty, parse_cell
from airflow_compass.datasets.prompts.usual_columns import UsualColumns, is_among
from airflow_compass.datasets.rows import Row
from airflow_compass.fields import as_text
from airflow_compass.scoring.assertions import names_a_check, write_assertion

_EXPECTED_COLUMN = re.compile(r"__expected\d*", re.I)
_ASSERT_COLUMN = "assert"
# These change what is asked or what passes.
_UNSUPPORTED_COLUMN = re.compile(r"__prefix|__suffix|__threshold|__config.*|threshold|options")
_NOTES_COLUMNS = ("id", "category", "tags", "source", "difficulty", "description", "notes", "comment", "remarks")
_VARIABLE = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")


def assertion_columns(columns: UsualColumns) -> list[str]:
    """Return the columns __expected, __expected1 and so on, or the column assert of a JSON file."""
    names = sorted(filter(_EXPECTED_COLUMN.fullmatch, columns.names))
    if not names and "vars" in columns.names and _ASSERT_COLUMN in columns.names:
        names = [_ASSERT_COLUMN]
    return [name for name in names if not columns.is_ignored(name) and columns.is_filled(name)]


def states_assertions(rows: Sequence[Row], names: Sequence[str]) -> bool:
    """Tell whether the columns hold more than one plain answer for each row."""
    if len(names) > 1 or names == [_ASSERT_COLUMN]:
        return True
    cells = [as_text(row.peek(names[0])) for row in rows]
    return any(names_a_check(cell) or _VARIABLE.search(cell) for cell in cells)


def variable_columns(columns: UsualColumns) -> dict[str, str]:
    """Return the columns of a table that are meant for the prompt, by their names."""
    names = assertion_columns(columns)
    if not names or names == [_ASSERT_COLUMN]:
        return {}
    return {
        name: name
        for name in columns.names
        if not name.startswith("__") and not is_among(name, _NOTES_COLUMNS) and not columns.is_ignored(name)
    }


def columns_in_assertions(columns: UsualColumns) -> set[str]:
    """Return the columns that assertions name as {{variable}}. They are part of the reference."""
    cells = [as_text(row.peek(name)) for name in assertion_columns(columns) for row in columns.rows]
    variables = {variable for cell in cells for variable in _VARIABLE.findall(cell)}
    return {column for variable in variables if (column := columns.find(variable))}


def refuse_unsupported_columns(columns: UsualColumns) -> None:
    """Fail if a row has one of promptfoo's settings that we would not apply."""
    is_json = assertion_columns(columns) == [_ASSERT_COLUMN]
    for name in filter(_UNSUPPORTED_COLUMN.fullmatch, columns.names):
        if (is_json or name.startswith("__")) and not columns.is_ignored(name):
            for row in columns.rows:
                if not is_empty(row.peek(name)):
                    raise row.error(
                        f"promptfoo's {name} is not supported. To go on without it, set ignore_columns: [{name}]."
                    )


def read_assertions(row: Row, names: Sequence[str], columns: UsualColumns) -> str | list[str]:
    """Return a row's assertion, or a list if it has several, with its variables filled in."""

    def variable_value(variable: re.Match[str]) -> str:
        column = columns.find(variable[1])
        if column is None:
            raise row.error(f"an assertion names {variable[0]}, which is no column. Write the value in its place.")
        return row.text(column)

    assertions = []
    for name in names:
        cell = row.get(name)
        if name == _ASSERT_COLUMN and isinstance(items := parse_cell(cell), list):
            assertions += [_assertion_from_object(item, row) for item in items]
        elif text := as_text(cell).strip():
            assertions.append(text)
    filled = [_VARIABLE.sub(variable_value, assertion) for assertion in assertions]
    return filled[0] if len(filled) == 1 else filled


def _assertion_from_object(item: Any, row: Row) -> str:
    if not isinstance(item, dict) or not isinstance(item.get("type"), str):
        raise row.error(f'{item!r:.60} is no assertion. Write it as {{"type": "contains", "value": "Paris"}}.')
    assertion = write_assertion(item["type"], item.get("value"))
    if not names_a_check(assertion):
        raise row.error(f"the assertion {item['type']!r} is unknown. Mend or remove it.")
    if other_keys := sorted(item.keys() - {"type", "value", "metric"}):
        raise row.error(f"an assertion has {other_keys[0]!r}, which is not supported. Keep only type and value.")
    return assertion
