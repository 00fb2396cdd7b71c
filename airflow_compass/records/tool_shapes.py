"""Converts tools, calls and messages between their stored shapes and those that users read and write."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from airflow_compass.records.messages import Message
from airflow_compass.records.tools import Tool, ToolCall

# OpenAI's key comes first, and then those of Anthropic, MCP, LangChain, Gemini and Llama.
SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
ARGUMENTS_KEYS = ("arguments", "input", "args", "parameters")

_CALL_EXAMPLE = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
_TOOL_EXAMPLE = '{"type": "function", "function": {"name": "get_weather", "parameters": {...}}}'
_OTHER_CALL_KEYS = ("name", "id", "call_id", "type", "index", "status", "malformed", "extra_content", "caller")
# The last two only say how a vendor is to cache or load the tool.
_OTHER_TOOL_KEYS = ("name", "description", "strict", "type", "cache_control", "defer_loading")


def public_calls(calls: Iterable[ToolCall]) -> list[dict[str, Any]]:
    """Return calls as `{"name", "arguments"}`. A malformed one also has `malformed`, with what the model wrote."""
    return [{key: value for key, value in call.items() if key != "id"} for call in calls]


def public_messages(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Return messages without what only a vendor can read. Their calls keep the `id` that a result refers to."""
    return [{key: value for key, value in message.items() if key != "vendor_parts"} for message in messages]


def messages_for_scoring(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Return messages as a user's code gets them. Each call is there in OpenAI's shape too, which such code expects."""
    shown = public_messages(messages)
    for message in shown:
        if "tool_calls" in message:
            message["tool_calls"] = [_with_openai_fields(call) for call in message["tool_calls"]]
    return shown


def openai_tools(tools: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return tools in the shape of OpenAI's chat completions, which chat templates and users get too."""
    return [{"type": "function", "function": dict(tool)} for tool in tools]


def call_text(call: Mapping[str, Any]) -> str:
    """Return a call in one line, as `get_weather({"city": "Oslo"})`."""
    if "malformed" in call:
        return f"{call['name']}(malformed: {call['malformed']})"
    return f"{call['name']}({json.dumps(call['arguments'], ensure_ascii=False)})"


def read_call(item: Any, default_id: str = "") -> ToolCall:
    """Return the stored shape of a call that is written as `{"name", "arguments"}`, or as OpenAI or Anthropic do.

    The arguments may be JSON text. If they are no object, the call is `malformed`.

    Raises:
        ValueError: It is no call. The message says how to write one.
    """
    fields = _with_function_unpacked(item)
    if not isinstance(fields.get("name"), str):
        raise ValueError(f"{_shown(item)} is no call. Write it as {_CALL_EXAMPLE}")
    key = next((key for key in ARGUMENTS_KEYS if key in fields), "arguments")
    if unknown := sorted(fields.keys() - {key, *_OTHER_CALL_KEYS}):
        raise ValueError(f"the call of {fields['name']!r} has the unknown key {unknown[0]!r}. Write {_CALL_EXAMPLE}")
    call_id = fields.get("call_id") or fields.get("id") or default_id
    call = ToolCall(id=str(call_id), name=fields["name"], arguments={})
    written = fields.get(key, {})
    arguments = _parse_arguments(written)
    if "malformed" in fields:
        call["malformed"] = str(fields["malformed"])
    elif arguments is None:
        call["malformed"] = written if isinstance(written, str) else json.dumps(written, ensure_ascii=False)
    else:
        call["arguments"] = arguments
    return call


def read_tool(item: Any) -> Tool:
    """Return the stored shape of a tool that is written in one of OpenAI's shapes, or in Anthropic's.

    Raises:
        ValueError: It is no function with a name. The message says how to write one. Its schema is not checked.
    """
    fields = _with_function_unpacked(item)
    name, tool_type = fields.get("name"), fields.get("type", "function")
    key = next((key for key in SCHEMA_KEYS if key in fields), "parameters")
    # Anthropic's custom tool is a function, while OpenAI's takes free text.
    if tool_type != "function" and (tool_type, key) != ("custom", "input_schema"):
        raise ValueError(f"a tool of the type {tool_type!r} cannot be offered. Keep only functions: {_TOOL_EXAMPLE}")
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"{_shown(item)} is no tool, since it has no name. Write it as {_TOOL_EXAMPLE}")
    if unknown := sorted(fields.keys() - {key, *_OTHER_TOOL_KEYS}):
        raise ValueError(
            f"the tool {name!r} has {unknown[0]!r}, which cannot be sent. Keep name, description, parameters and strict"
        )
    description, strict = fields.get("description", ""), fields.get("strict", False)
    if not isinstance(description, str) or not isinstance(strict, bool):
        raise ValueError(f"the tool {name!r} needs text as its description, and true or false as strict")
    parameters = _parse_arguments(fields.get(key, {}))
    if parameters is None:
        raise ValueError(f'the {key} of the tool {name!r} must be a JSON Schema, such as {{"type": "object", ...}}')
    parameters = parameters or {"type": "object", "properties": {}}
    # Chat templates print a tool's keys in their order.
    tool = Tool(name=name, description=description, parameters=parameters)
    if not description:
        del tool["description"]
    if strict:
        tool["strict"] = True
    return tool


def _with_openai_fields(call: ToolCall) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
    return {**call, "type": "function", "function": function}


def _with_function_unpacked(item: Any) -> dict[str, Any]:
    """Return the fields that are not null, with those under OpenAI's `function` among them."""
    if not isinstance(item, dict):
        return {}
    fields = {key: value for key, value in item.items() if value is not None}
    if isinstance(fields.get("function"), dict):
        fields |= {key: value for key, value in fields.pop("function").items() if value is not None}
    return fields


def _parse_arguments(written: Any) -> dict[str, Any] | None:
    """Return an object that may be written as JSON text, or None if it is anything else."""
    try:
        if isinstance(written, str):
            # Some servers send an empty text for a call without arguments.
            written = json.loads(written) if written.strip() else {}
        # The store could hold neither NaN nor half of a character.
        json.dumps(written, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None
    return written if isinstance(written, dict) else None


def _shown(item: Any) -> str:
    return json.dumps(item, ensure_ascii=False, default=str)[:80]
