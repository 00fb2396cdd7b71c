"""Messages and tools as OpenAI's Responses API takes them."""

import json
from collections.abc import Sequence
from typing import Any

from airflow_compass.backends.api.image_parts import responses_content
from airflow_compass.backends.api.tool_names import TOOL_CHOICE_MODES
from airflow_compass.backends.api.vendor_parts import parts_for, vendor_parts, with_calls
from airflow_compass.records import Message, Request

_RESPONSES_API = "responses"


def responses_tools(request: Request) -> dict[str, Any]:
    """Return the request's fields for its tools."""
    if not request.tools:
        return {}
    # Left to itself, the server would make each schema strict, and so every parameter required.
    fields: dict[str, Any] = {"tools": [{"type": "function", "strict": False, **tool} for tool in request.tools]}
    if request.tool_choice not in TOOL_CHOICE_MODES:
        fields["tool_choice"] = {"type": "function", "name": request.tool_choice}
    elif request.tool_choice != "auto":
        fields["tool_choice"] = request.tool_choice
    return fields


def responses_input(request: Request, messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Return the messages as items. Each call and each result is one of its own."""
    items: list[dict[str, Any]] = []
    for message in messages:
        content = responses_content(request, message)
        if message["role"] == "tool":
            items.append({"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": content})
        elif message.get("tool_calls"):
            items += _items_with_calls(message)
        else:
            items.append({"role": message["role"], "content": content})
    return items


def items_to_return(output: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a response's items as `Reply.vendor_parts`, with a place for each call."""
    kept = []
    for item in output:
        left_out = ("call_id", "name", "arguments", "status") if item["type"] == "function_call" else ()
        kept.append({key: value for key, value in item.items() if key not in left_out and value is not None})
    if any(map(_is_mere_reference, kept)):
        # An id ties an item to the reasoning before it.
        kept = [_without_id(item) for item in kept if not _is_mere_reference(item)]
    return vendor_parts(_RESPONSES_API, kept)


def _is_mere_reference(item: dict[str, Any]) -> bool:
    """Whether the server would have to look this reasoning up, although it has stored nothing."""
    return item["type"] == "reasoning" and not item.get("encrypted_content") and not item.get("content")


def _without_id(item: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in item.items() if key != "id"}


def _items_with_calls(message: Message) -> list[dict[str, Any]]:
    calls = [
        {
            "type": "function_call",
            "call_id": call["id"],
            "name": call["name"],
            "arguments": json.dumps(call["arguments"], ensure_ascii=False),
        }
        for call in message["tool_calls"]
    ]
    items = parts_for(_RESPONSES_API, message)
    if not items and message["content"].strip():
        items = [{"role": "assistant", "content": message["content"]}]
    return with_calls(items, calls, is_call=lambda item: item.get("type") == "function_call")
