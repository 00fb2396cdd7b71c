"""Finds the tools in a user's file, and reads and checks those of each row."""

from collections.abc import Collection, Sequence
from typing import Any

from airflow_compass.datasets.files.readers import is_parquet
from airflow_compass.datasets.files.tables import first_duplicate
from airflow_compass.datasets.nested import is_empty, parse_cell
from airflow_compass.datasets.prompts.usual_columns import UsualColumns
from airflow_compass.datasets.rows import Row
from airflow_compass.records import Tool
from airflow_compass.records.tool_shapes import read_tool

# These have other meanings too, so they count only under a scorer that needs tools.
_RARER_NAMES = ("available_tools", "tool_definitions", "tool", "function")
# What stands under these keywords is a value, and no schema.
_VALUE_KEYWORDS = ("default", "const", "enum", "examples", "example")
# The keys under these keywords are names, and no keywords.
_NAMING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")


def detect_tool_columns(columns: UsualColumns, shown: Collection[str], *, are_needed: bool) -> list[str]:
    """Return the columns that offer tools. One that the user's prompt shows is text, and offers none."""
    found = [column for column in columns.detect_all("tools", "functions") if _offers_tools(columns, column)]
    if are_needed and not found:
        found = [column for column in columns.detect_all(*_RARER_NAMES) if _holds_objects(columns, column)]
    found = [column for column in found if column not in shown]
    if found:
        _refuse_tool_choice(columns)
    return found


def read_tools(row: Row, columns: Sequence[str]) -> list[Tool]:
    """Return the tools that a row offers.

    Raises:
        InputError: A tool has no name, another tool's name, or an unsound schema.
    """
    # jsonschema is slow to import.
    from airflow_compass.scoring.tool_calls.schemas import schema_of

    tools = []
    for column in columns:
        for item in _listed_tools(row, column):
            try:
                tool = read_tool(item)
            except ValueError as error:
                raise row.error(f"in {column}, {error}.") from None
            parameters = _without_nulls(tool["parameters"], keeps_null_values=True)
            # Where other nulls are padding, as in JSON that was exported from Parquet, a default of null may be too.
            if is_padded(row, column) or parameters != tool["parameters"]:
                parameters = _without_nulls(parameters, keeps_null_values=False)
            tool["parameters"] = parameters or {"type": "object", "properties": {}}
            try:
                schema_of(tool)
            except ValueError as error:
                raise row.error(f"mend the JSON Schema of the tool {tool['name']!r}: {error}.") from None
            tools.append(tool)
    if duplicate := first_duplicate(tool["name"] for tool in tools):
        raise row.error(f"two tools are named {duplicate!r}. Rename or remove one.")
    return tools


def is_padded(row: Row, column: str) -> bool:
    """Tell whether a null in a cell's objects may stand for no key at all. A Parquet struct has all the rows' keys."""
    return is_parquet(row.file) and not isinstance(row.peek(column), str)


def _listed_tools(row: Row, column: str) -> list[Any]:
    cell = row.get(column)
    if is_empty(cell):
        return []
    items = parse_cell(cell)
    if isinstance(items, dict):
        return [items]
    if not isinstance(items, list):
        raise row.error(
            f"{column} must list tools as JSON, but holds {cell!r:.60}. Mend it. "
            f"If the column is not meant for the model, set ignore_columns: [{column}]."
        )
    return [parse_cell(item) for item in items]


def _without_nulls(schema: Any, *, keeps_null_values: bool) -> Any:
    """Return a schema without the nulls that a table format adds for the keys of other rows."""
    if isinstance(schema, list):
        return [_without_nulls(item, keeps_null_values=keeps_null_values) for item in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for keyword, value in schema.items():
        if keyword in _VALUE_KEYWORDS and keeps_null_values and (value is not None or keyword in ("default", "const")):
            cleaned[keyword] = value
        elif keyword in _NAMING_KEYWORDS and isinstance(value, dict):
            named = {name: inner for name, inner in value.items() if inner is not None}
            cleaned[keyword] = {
                name: _without_nulls(inner, keeps_null_values=keeps_null_values) for name, inner in named.items()
            }
        elif value is not None:
            cleaned[keyword] = _without_nulls(value, keeps_null_values=keeps_null_values)
    return cleaned


def _offers_tools(columns: UsualColumns, column: str) -> bool:
    # A column of functions may as well hold words, such as the parts of a job.
    return _holds_objects(columns, column) if column.lower().endswith("functions") else columns.is_filled(column)


def _holds_objects(columns: UsualColumns, column: str) -> bool:
    cells = (row.peek(column) for row in columns.rows)
    return any(not is_empty(cell) and not isinstance(parse_cell(cell), str) for cell in cells)


def _refuse_tool_choice(columns: UsualColumns) -> None:
    """Refuse rows that force a call, since a model that is asked without that would still get a score."""
    for column in columns.detect_all("tool_choice"):
        for row in columns.rows:
            if not is_empty(row.peek(column)) and row.peek(column) != "auto":
                raise row.error(
                    f"{column} cannot be sent, since the model always chooses for itself whether to call a tool. "
                    f"To ask so, set ignore_columns: [{column}]."
                )
