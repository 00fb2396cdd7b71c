"""Readers of the formats that write arguments as JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any

from airflow_compass.backends.call_formats.base import Call, Reader, expect
from airflow_compass.records import Tool

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")
_BEFORE_NEXT_OBJECT = re.compile(r"\s*[;,]?\s*(?=\{)")
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_OTHER_KEYS = {"id", "tool_call_id", "type"}


def read_value(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read an object with a name and arguments, or a list of such objects."""
    value, position = _decode(text, position)
    return [as_call(item) for item in (value if isinstance(value, list) else [value])], position


def read_values(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Like `read_value`, but further objects may follow the first."""
    calls, position = read_value(text, position, tools)
    while separator := _BEFORE_NEXT_OBJECT.match(text, position):
        further_calls, position = read_value(text, separator.end(), tools)
        calls += further_calls
    return calls, position


def read_keyed_by_name(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read a list such as `[{"search": {"query": "Lima"}}]`."""
    value, position = _decode(text, position)
    if not isinstance(value, list) or not all(isinstance(item, dict) and len(item) == 1 for item in value):
        raise ValueError("Expected a list of objects with one key each.")
    return [Call(name, arguments) for item in value for name, arguments in item.items()], position


def arguments_after(header: str) -> Reader:
    """Return a reader of one call: a header, whose first group is the name, and then the arguments."""
    pattern = re.compile(header)

    def read(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
        name = expect(pattern, text, position)
        arguments, position = _decode(text, name.end())
        return [Call(name[1], arguments)], position

    return read


def as_call(value: Any) -> Call:
    """Return the call that an object describes, under any of the usual keys."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict):
        raise ValueError("A call is an object.")
    name = next((value[key] for key in _NAME_KEYS if key in value), "")
    if value.keys() <= {*_NAME_KEYS, *_OTHER_KEYS}:
        return Call(name, {})
    arguments: Any = next((value[key] for key in _ARGUMENT_KEYS if key in value), None)
    # Some models, such as Granite 4, write the arguments as JSON inside a string.
    return Call(name, json.loads(arguments) if isinstance(arguments, str) else arguments)


def _decode(text: str, position: int) -> tuple[Any, int]:
    return _DECODER.raw_decode(text, expect(_SPACE, text, position).end())
