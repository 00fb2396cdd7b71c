"""Reads the calls that a row of a user's file expects, and checks them against its tools."""

from collections.abc import Sequence
from typing import Any

from airflow_compass.datasets.nested import is_empty, parse_cell
from airflow_compass.datasets.prompts.call_messages import calls_in, closing_calls, in_chat_shape
from airflow_compass.datasets.prompts.messages import closing_reply, role_of
from airflow_compass.datasets.prompts.reference_forms import CellReferences
from airflow_compass.datasets.prompts.tools import is_padded, read_tools
from airflow_compass.datasets.prompts.usual_columns import CALL_COLUMNS, is_among
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import suggest
from airflow_compass.records.tool_shapes import ARGUMENTS_KEYS, read_call

_EXAMPLE = '[{"name": "get_weather", "arguments": {"city": "Oslo"}}]'


class CallReferences(CellReferences):
    """Gives each row's expected calls as a list of `{"name", "arguments"}`. An empty one means that none fits.

    Args:
        column: The column of the calls.
        tools: The columns of the tools.
    """

    def __init__(self, column: str, tools: Sequence[str]) -> None:
        super().__init__(column)
        self.scorer = "tool_call"
        self.are_calls = True
        self._tools = tools
        # Each row is read several times. The row is kept too, so that its id is not used again.
        self._read_rows: dict[int, tuple[Row, Any]] = {}

    def read(self, row: Row) -> Any:
        if id(row) not in self._read_rows:
            self._read_rows[id(row)] = row, self._read_once(row)
        return self._read_rows[id(row)][1]

    def _read_once(self, row: Row) -> Any:
        column = self.columns[0]
        cell = row.get(column)
        items = written_calls(cell)
        if items is None:
            problem = "is empty" if is_empty(cell) else f"holds {cell!r:.60}, which is no list of calls"
            raise row.error(f"{column} {problem}. Write {_EXAMPLE}, or [] if the model should call nothing.")
        return self._checked_calls(items, row)

    def _checked_calls(self, items: Sequence[Any], row: Row) -> list[dict[str, Any]]:
        # jsonschema is slow to import.
        from airflow_compass.datasets.prompts.expected_arguments import checked_arguments

        tools = {tool["name"]: tool for tool in read_tools(row, self._tools)}
        calls = []
        for item in items:
            try:
                call = read_call(parse_cell(item))
            except ValueError as error:
                raise row.error(f"in {self.columns[0]}, {error}.") from None
            name = call["name"]
            if name not in tools:
                hint = suggest(name, tools) if tools else "Give the row its tools."
                raise row.error(f"it expects a call of {name!r}, which is not among its tools. {hint}")
            if "malformed" in call:
                raise row.error(
                    f"the expected arguments of {name!r} are no JSON object: {call['malformed']!r:.60}. Mend them."
                )
            has_padding = is_padded(row, self.columns[0]) and not _has_arguments_as_text(item)
            try:
                arguments = checked_arguments(call["arguments"], tools[name], is_padded=has_padding)
            except ValueError as error:
                raise row.error(f"the expected call of {name!r} {error}") from None
            calls.append({"name": name, "arguments": arguments})
        return calls


class ClosingCalls(CallReferences):
    """Takes the assistant's message at the end of each conversation for its reference, as in a file for fine-tuning.

    Args:
        column: The column of the messages.
        tools: The columns of the tools.
        keeps_texts: Whether a message without calls gives its text. Otherwise it means that no call fits.
    """

    def __init__(self, column: str, tools: Sequence[str], *, keeps_texts: bool) -> None:
        super().__init__(column, tools)
        self._keeps_texts = keeps_texts

    def _read_once(self, row: Row) -> Any:
        cell = row.get(self.columns[0])
        if calls := closing_calls(cell):
            return self._checked_calls(calls, row)
        if text := closing_reply(cell):
            return text if self._keeps_texts else []
        raise row.error(
            f"{self.columns[0]} does not end with the assistant's calls or its reply, which is the reference in the "
            "other rows. Add it, or remove the row."
        )


def holds_calls(rows: Sequence[Row], column: str) -> bool:
    """Tell whether some row has calls in the column, or each has an empty list."""
    lists = [written_calls(row.peek(column)) for row in rows]
    if is_among(column, CALL_COLUMNS):
        return any(items is not None for items in lists)
    if any(_looks_like_a_call(parse_cell(item)) for items in lists for item in items or ()):
        return True
    return all(parse_cell(row.peek(column)) == [] for row in rows)


def written_calls(cell: Any) -> list[Any] | None:
    """Return the items of a list, a single call or an assistant's message, or None if the cell is none of those."""
    value = parse_cell(cell)
    if not isinstance(value, list | dict) or value == {}:
        return None
    items = value if isinstance(value, list) else [value]
    if len(items) == 1 and role_of(items[0]) == "assistant":
        return calls_in(in_chat_shape(items)[-1])
    if isinstance(value, dict) and "tool_calls" in value and "name" not in value:
        return calls_in(value)
    return items


def _looks_like_a_call(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if isinstance(item.get("function"), dict):
        return True
    return "name" in item and (len(item) == 1 or not item.keys().isdisjoint(ARGUMENTS_KEYS))


def _has_arguments_as_text(item: Any) -> bool:
    if isinstance(item, str):
        return True
    return isinstance((item.get("function") or item).get("arguments"), str)
