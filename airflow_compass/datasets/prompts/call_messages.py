"""Reads a conversation that may hold earlier calls and their results."""

from collections.abc import Iterator, Sequence
from typing import Any

from airflow_compass.datasets.files.images import ImageLoader
from airflow_compass.datasets.nested import is_empty, parse_cell
from airflow_compass.datasets.prompts.messages import in_openai_shape, message_text, read_message
from airflow_compass.datasets.prompts.tools import is_padded
from airflow_compass.datasets.rows import Row
from airflow_compass.digest import digest
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text
from airflow_compass.records import Message, ToolCall
from airflow_compass.records.messages import tool_result
from airflow_compass.records.tool_shapes import read_call

# OpenAI's role comes first, and then its older one, ShareGPT's and Llama's.
_RESULT_ROLES = ("tool", "function", "observation", "ipython")
_RESULT_KEYS = ("role", "content", "tool_call_id", "name", "is_error", "status", "type")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


def in_chat_shape(items: Sequence[Any]) -> list[Any]:
    """Return messages with their calls under `tool_calls`, and each result as a message with the role "tool".

    Anthropic's content blocks, the items of OpenAI's Responses, ShareGPT's roles and `function_call` are converted.
    """
    messages: list[Any] = []
    for item in items:
        for message in _converted(in_openai_shape(item)):
            previous = messages[-1] if messages else None
            if _role(message) == "function_call" and _role(previous) == "assistant":
                # Each of several calls is an item of its own there, after any text of the same reply.
                messages[-1] = messages[-1] | {"tool_calls": [*calls_in(previous), *calls_in(message)]}
            elif _role(message) == "function_call":
                messages.append({"role": "assistant", "content": None, "tool_calls": calls_in(message)})
            else:
                messages.append(message)
    return messages


def calls_in(message: Any) -> list[Any]:
    """Return the calls of a message in the chat shape, as they are written."""
    calls = parse_cell(message.get("tool_calls")) if isinstance(message, dict) else None
    if is_empty(calls):
        return []
    return calls if isinstance(calls, list) else [calls]


def closing_calls(cell: Any) -> list[Any]:
    """Return the calls of the assistant's message that ends a conversation, as they are written."""
    items = parse_cell(cell)
    messages = in_chat_shape(items) if isinstance(items, list) else []
    return calls_in(messages[-1]) if messages and _role(messages[-1]) == "assistant" else []


def without_closing_reply(items: Sequence[Any]) -> list[Any]:
    """Return a conversation's messages up to those of the assistant that end it."""
    messages = in_chat_shape(items)
    while messages and _role(messages[-1]) == "assistant":
        messages.pop()
    return messages


def read_messages(items: Sequence[Any], row: Row, column: str, images: ImageLoader) -> list[Message]:
    """Return messages as they are sent. Each call has an id of its own, and the results follow in the calls' order.

    Args:
        items: The messages, in any shape.
        row: Their row.
        column: Their column.
        images: Collects their images.

    Raises:
        InputError: A message cannot be sent, a call has no result, or a result has no call.
    """
    items = in_chat_shape(items)
    messages: list[Message] = []
    position = 0
    while position < len(items):
        item = items[position]
        position += 1
        if _role(item) == "tool":
            raise _stray_result(item, row)
        if _role(item) != "assistant" or not calls_in(item):
            messages.append(read_message(item, row, images))
            continue
        message = _read_calling_message(item, row, images, has_padding=is_padded(row, column))
        results = []
        while position < len(items) and _role(items[position]) == "tool":
            results.append(items[position])
            position += 1
        messages += [message, *_read_results(message["tool_calls"], results, row)]
    return _with_distinct_ids(messages)


def with_new_ids(messages: Sequence[Message]) -> list[Message]:
    """Return messages whose calls have ids that depend on the messages, so that they can stand beside any others."""
    return _with_distinct_ids(messages, keeps_ids=False)


def _without_padding(value: Any) -> Any:
    """Return a value without the keys whose value is null."""
    if isinstance(value, dict):
        return {key: _without_padding(item) for key, item in value.items() if item is not None}
    return [_without_padding(item) for item in value] if isinstance(value, list) else value


def _converted(message: Any) -> Iterator[Any]:
    role = _role(message)
    if role in _RESULT_ROLES:
        yield message | {"role": "tool"}
    elif role == "function_call":
        yield {"role": role, "tool_calls": message["content"]}
    elif role == "assistant" and "function_call" in message:
        fields = {key: value for key, value in message.items() if key != "function_call"}
        yield fields | {"tool_calls": [*calls_in(message), parse_cell(message["function_call"])]}
    elif role == "assistant" and (calls := _blocks(message, "tool_use")):
        yield message | {"content": _other_blocks(message, "tool_use"), "tool_calls": calls}
    elif role == "user" and (results := _blocks(message, "tool_result")):
        for block in results:
            fields = {"tool_call_id": block.get("tool_use_id"), "is_error": block.get("is_error")}
            yield {"role": "tool", "content": block.get("content"), **fields}
        if others := _other_blocks(message, "tool_result"):
            yield message | {"content": others}
    else:
        yield message


def _role(message: Any) -> str | None:
    return message.get("role") if isinstance(message, dict) else None


def _blocks(message: dict[str, Any], block_type: str) -> list[Any]:
    content = message["content"] if isinstance(message["content"], list) else []
    return [block for block in content if isinstance(block, dict) and block.get("type") == block_type]


def _other_blocks(message: dict[str, Any], block_type: str) -> list[Any]:
    return [block for block in message["content"] if not isinstance(block, dict) or block.get("type") != block_type]


def _read_calling_message(item: dict[str, Any], row: Row, images: ImageLoader, *, has_padding: bool) -> Message:
    fields = {key: value for key, value in item.items() if key not in ("tool_calls", *_REASONING_KEYS)}
    message = read_message(fields, row, images)
    message["tool_calls"] = []
    for written in calls_in(item):
        try:
            call = read_call(_without_padding(written) if has_padding else written)
        except ValueError as error:
            raise row.error(f"in a message's tool_calls, {error}.") from None
        if "malformed" in call:
            raise row.error(
                f"the arguments of the earlier call of {call['name']!r} are no JSON object: "
                f"{call['malformed']!r:.60}. Mend them."
            )
        message["tool_calls"].append(call)
    if reasoning := next((item[key] for key in _REASONING_KEYS if key in item), None):
        message["reasoning"] = as_text(reasoning)
    return message


def _read_results(calls: Sequence[ToolCall], results: Sequence[dict[str, Any]], row: Row) -> list[Message]:
    """Return the result of each call. Chat templates that show no ids tell them apart by their order alone."""
    by_position: dict[int, Message] = {}
    # Those with an id choose first, so that none without takes their call.
    for result in sorted(results, key=lambda result: is_empty(result.get("tool_call_id"))):
        open_calls = {position: call for position, call in enumerate(calls) if position not in by_position}
        position = _answered_call(result, open_calls)
        if position is None:
            raise _stray_result(result, row)
        by_position[position] = _read_result(result, calls[position], row)
    for position, call in enumerate(calls):
        if position not in by_position:
            raise row.error(
                f"the earlier call of {call['name']!r} has no result. Add a message with the role tool right after it."
            )
    return [by_position[position] for position in range(len(calls))]


def _answered_call(result: dict[str, Any], open_calls: dict[int, ToolCall]) -> int | None:
    """Return the position of the call with the result's id, or else of the first that nothing tells apart from it."""
    result_id = as_text(result.get("tool_call_id"))
    for position, call in open_calls.items():
        if result_id and call["id"] == result_id:
            return position
    for position, call in open_calls.items():
        if not (result_id and call["id"]) and result.get("name") in (None, call["name"]):
            return position
    return None


def _read_result(result: dict[str, Any], call: ToolCall, row: Row) -> Message:
    if other_keys := sorted(result.keys() - set(_RESULT_KEYS)):
        raise row.error(
            f"a tool's result has {other_keys[0]!r}, which cannot be sent. Keep only role, content and tool_call_id."
        )
    content = result["content"]
    parts = content if isinstance(content, list) else []
    part_types = [part.get("type") if isinstance(part, dict) else None for part in parts]
    if any(part_type in part_types for part_type in ("image", "image_url", "input_image")):
        raise row.error("a tool's result holds an image, which cannot be sent. Put it in a user's message.")
    is_text_parts = bool(parts) and all(part_type in ("text", "input_text") for part_type in part_types)
    text = message_text(result) if is_text_parts else as_text(content)
    return tool_result(call, text, is_error=result.get("is_error") is True or result.get("status") == "error")


def _stray_result(result: dict[str, Any], row: Row) -> InputError:
    label = result.get("tool_call_id") or result.get("name") or as_text(result["content"])
    return row.error(
        f"the tool result {label!r:.60} answers no call. "
        "Put it right after the assistant's message whose tool_calls have its id, and give each call one result."
    )


def _with_distinct_ids(messages: Sequence[Message], *, keeps_ids: bool = True) -> list[Message]:
    """Give a new id to each call that has none or an earlier call's. Each call's result must follow in order."""
    if not any("tool_calls" in message for message in messages):
        return list(messages)
    seed = digest(messages)
    taken: set[str] = set()
    unanswered: list[str] = []
    renamed = [message.copy() for message in messages]
    for message in renamed:
        if "tool_calls" in message:
            message["tool_calls"] = [call.copy() for call in message["tool_calls"]]
        for call in message.get("tool_calls", ()):
            if not keeps_ids or not call["id"] or call["id"] in taken:
                # Mistral demands nine letters and digits.
                call["id"] = digest(seed, len(taken))[:9]
            taken.add(call["id"])
            unanswered.append(call["id"])
        if message["role"] == "tool":
            message["tool_call_id"] = unanswered.pop(0)
    return renamed
