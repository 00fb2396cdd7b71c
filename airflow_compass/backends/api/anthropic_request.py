"""Messages and tools as Anthropic's API takes them."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from airflow_compass.backends.api.image_parts import anthropic_content
from airflow_compass.backends.api.vendor_parts import parts_for, with_calls
from airflow_compass.records import Message, Request, Tool

ANTHROPIC_API = "anthropic"
_CHOICES = {"auto": None, "none": {"type": "none"}, "required": {"type": "any"}}


def anthropic_tools(request: Request) -> dict[str, Any]:
    """Return the request's fields for its tools."""
    if not request.tools:
        return {}
    choice = _CHOICES.get(request.tool_choice, {"type": "tool", "name": request.tool_choice})
    return {"tools": list(map(_tool, request.tools)), "tool_choice": choice}


def anthropic_messages(request: Request, messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Return the messages. The results of one message's calls share a user's message, as the API demands."""
    turns: list[dict[str, Any]] = []
    for role, group in groupby(messages, key=lambda message: message["role"]):
        if role == "tool":
            turns.append({"role": "user", "content": [_result(request, message) for message in group]})
        else:
            turns += [{"role": role, "content": _content(request, message)} for message in group]
    return turns


def _tool(tool: Tool) -> dict[str, Any]:
    fields = {key: value for key, value in tool.items() if key != "parameters"}
    schema = tool["parameters"]
    return fields | {"input_schema": schema if "type" in schema else {"type": "object", **schema}}


def _content(request: Request, message: Message) -> str | list[dict[str, Any]]:
    if not message.get("tool_calls"):
        return anthropic_content(request, message)
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["arguments"]}
        for call in message["tool_calls"]
    ]
    blocks = parts_for(ANTHROPIC_API, message)
    if not blocks and message["content"].strip():
        blocks = [{"type": "text", "text": message["content"]}]
    return with_calls(blocks, calls, is_call=lambda block: block["type"] == "tool_use")


def _result(request: Request, message: Message) -> dict[str, Any]:
    block: dict[str, Any] = {"type": "tool_result", "tool_use_id": message.get("tool_call_id")}
    if message["content"].strip():
        block["content"] = anthropic_content(request, message)
    if message.get("is_error"):
        # An error may not be empty.
        return {"content": "Error", **block, "is_error": True}
    return block
