"""The format that a checkpoint describes in its `response_template`, which transformers' `parse_response` reads."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.backends.call_formats.base import Call, CallFormat
from airflow_compass.backends.call_formats.json_calls import as_call
from airflow_compass.backends.reply_markers import any_of
from airflow_compass.records import Tool

DESCRIBED = "response_template"
_GROUP_NAME = re.compile(r"\(\?P<\w+>")


def described_format(response_template: Mapping[str, Any] | None) -> CallFormat | None:
    """Return the format of the field `tool_calls`, or None unless the template says what opens and closes it."""
    field = (response_template or {}).get("fields", {}).get("tool_calls", {})
    opening, closing = _pattern(field, "open"), _pattern(field, "close")
    if not (response_template and opening and closing):
        return None
    # transformers is given one call at a time, since it reads nothing of a reply in which one is malformed.
    calls_only = {**response_template, "fields": {"tool_calls": field}}

    def read(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
        from transformers.utils.chat_parsing import parse_response

        end = closing.search(text, position + 1)
        if end is None:
            raise ValueError("The call is not closed.")
        try:
            message = parse_response(text[position : end.end()], calls_only, prefix="", tools=list(map(dict, tools)))
            parsed = message["tool_calls"]
        except Exception as error:
            raise ValueError(str(error)) from None
        return list(map(as_call, parsed if isinstance(parsed, list) else [parsed])), end.start()

    # The opening may hold the tool's name, so it is left for `read`.
    return CallFormat(DESCRIBED, rf"(?=\S)(?={opening.pattern})", read, closing.pattern)


def _pattern(field: Mapping[str, Any], key: str) -> re.Pattern[str] | None:
    if literals := field.get(key):
        return re.compile(any_of([literals] if isinstance(literals, str) else literals))
    try:
        # The patterns are joined with others, in which a group's name must not come twice.
        return re.compile(f"(?s:{_GROUP_NAME.sub('(?:', field[f'{key}_pattern'])})")
    except (KeyError, re.error):
        return None
