"""Messages and tools as the Gemini API takes them."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from airflow_compass.backends.api.image_parts import gemini_parts
from airflow_compass.backends.api.vendor_parts import UNSIGNED_CALL, parts_for, with_calls
from airflow_compass.records import IMAGE_MARK, Message, Request

GEMINI_API = "gemini"
_MODES = {"none": {"mode": "NONE"}, "required": {"mode": "ANY"}}


def gemini_tools(request: Request) -> dict[str, Any]:
    """Return the fields of the request's config for its tools."""
    if not request.tools:
        return {}
    # The field `parameters` would take only a part of JSON Schema.
    declarations = [
        {
            "name": tool["name"],
            "description": tool.get("description"),
            "parameters_json_schema": tool["parameters"] or None,
        }
        for tool in request.tools
    ]
    fields: dict[str, Any] = {"tools": [{"function_declarations": declarations}]}
    if request.tool_choice != "auto":
        mode = _MODES.get(request.tool_choice, {"mode": "ANY", "allowed_function_names": [request.tool_choice]})
        fields["tool_config"] = {"function_calling_config": mode}
    return fields


def gemini_contents(request: Request, messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Return the messages. The results of one message's calls share a user's message, as the API demands."""
    contents: list[dict[str, Any]] = []
    servers_ids: set[str] = set()
    for role, group in groupby(messages, key=lambda message: message["role"]):
        if role == "tool":
            contents.append({"role": "user", "parts": _results(request, list(group), servers_ids)})
            continue
        for message in group:
            if message.get("tool_calls"):
                parts = _parts_with_calls(message)
                servers_ids = {part["function_call"]["id"] for part in parts if "function_call" in part}
            else:
                parts = gemini_parts(request, message)
            contents.append({"role": "model" if role == "assistant" else "user", "parts": parts})
    return contents


def _parts_with_calls(message: Message) -> list[dict[str, Any]]:
    parts = parts_for(GEMINI_API, message)
    # Only a model that gives its calls ids gets them back. The others match results by their order.
    has_ids = any(part["function_call"]["id"] for part in parts if "function_call" in part)
    calls: list[dict[str, Any]] = [
        {"function_call": {"id": call["id"] if has_ids else None, "name": call["name"], "args": call["arguments"]}}
        for call in message["tool_calls"]
    ]
    if not parts:
        calls[0]["thought_signature"] = UNSIGNED_CALL
        parts = [{"text": message["content"]}] if message["content"].strip() else []
    # A stream ends in an empty text, which the API does not take back.
    parts = [part for part in parts if part != {"text": ""}]
    return with_calls(parts, calls, is_call=lambda part: "function_call" in part)


def _results(request: Request, results: list[Message], servers_ids: set[str]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for result in results:
        call_id = result.get("tool_call_id")
        text = result["content"].replace(IMAGE_MARK, "", len(result.get("images", ())))
        response = {
            "id": call_id if call_id in servers_ids else None,
            "name": result.get("name"),
            "response": {"error" if result.get("is_error") else "output": text},
        }
        parts.append({"function_response": response})
    return parts + [part for result in results for part in gemini_parts(request, result) if "inline_data" in part]
