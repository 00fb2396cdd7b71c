"""Reads chat messages as OpenAI, ShareGPT, LangChain and Ragas write them."""

from typing import Any

from airflow_compass.datasets.files.images import ImageLoader
from airflow_compass.datasets.nested import is_empty, parse_cell
from airflow_compass.datasets.rows import Row
from airflow_compass.records import IMAGE_MARK, Message

MUST_LIST_MESSAGES = 'must list messages, such as [{"role": "user", "content": "Hello"}].'

_ROLES = {
    "system": "system",
    "developer": "system",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "bot", "gpt", "chatgpt", "ai", "model"), "assistant"),
}
# OpenAI Evals writes solved examples as system messages with these names.
_EXAMPLE_ROLES = {"example_user": "user", "example_assistant": "assistant"}
_ROLE_AND_CONTENT_KEYS = (("role", "content"), ("from", "value"), ("type", "content"))
# Keys about a message, which no model is meant to see.
_BOOKKEEPING_KEYS = ("id", "weight", "markdown", "metadata", "response_metadata", "usage_metadata", "example")
_TEXT_PART_TYPES = ("text", "input_text", "output_text")
_IMAGE_PART_TYPES = ("image", "image_url", "input_image")


def holds_messages(cell: Any) -> bool:
    """Tell whether a cell is a list of messages that each have a role."""
    items = parse_cell(cell)
    if not isinstance(items, list) or not items:
        return False
    messages = [in_openai_shape(item) for item in items]
    return all(isinstance(message, dict) and "role" in message for message in messages)


def holds_texts(cell: Any) -> bool:
    """Tell whether a cell is a list of plain texts."""
    items = parse_cell(cell)
    return isinstance(items, list) and bool(items) and all(isinstance(item, str) for item in items)


def in_openai_shape(item: Any) -> Any:
    """Return a message with the keys role and content, and any others that matter. Anything else stays as it is."""
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and item[0] in _ROLES:
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return item
    if item.keys() == {"type", "data"} and isinstance(item["data"], dict):
        item = item["data"] | {"type": item["type"]}
    # OpenAI's Responses lists calls and results as items without a role.
    if item.get("type") == "function_call" and not item.get("role"):
        return {"role": "function_call", "content": item}
    if item.get("type") == "function_call_output" and not item.get("role"):
        return {"role": "tool", "content": item.get("output"), "tool_call_id": item.get("call_id")}
    if item.get("type") == "message" and "role" in item:
        item = {key: value for key, value in item.items() if key not in ("type", "status")}
    for role_key, content_key in _ROLE_AND_CONTENT_KEYS:
        if role_key in item and (role_key == "role" or content_key in item):
            role = str(item[role_key]).lower()
            left_out = (role_key, content_key, *_BOOKKEEPING_KEYS)
            others = {key: value for key, value in item.items() if key not in left_out and not is_empty(value)}
            if role == "system" and str(others.get("name")) in _EXAMPLE_ROLES:
                role = _EXAMPLE_ROLES[others.pop("name")]
            return {**others, "role": _ROLES.get(role, role), "content": item.get(content_key)}
    return item


def message_text(item: Any) -> str:
    """Return the text of a message in any shape, without checking it."""
    message = in_openai_shape(item)
    content = message.get("content") if isinstance(message, dict) else message
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return "".join(text for text in texts if isinstance(text, str))


def role_of(item: Any) -> str | None:
    """Return the role of a message in any shape, or None if it is no message."""
    message = in_openai_shape(item)
    return message.get("role") if isinstance(message, dict) else None


def closing_reply(cell: Any) -> str:
    """Return the text of the assistant's message that ends a conversation, or nothing if none does."""
    items = parse_cell(cell)
    if isinstance(items, list) and items and role_of(items[-1]) == "assistant":
        return message_text(items[-1]).strip()
    return ""


def read_message(item: Any, row: Row, images: ImageLoader) -> Message:
    """Return a message as it is sent. A plain text is the user's.

    Raises:
        InputError: The message has a role, a key or a part that cannot be sent.
    """
    fields = {"role": "user", "content": item} if isinstance(item, str) else in_openai_shape(item)
    if not isinstance(fields, dict) or fields.get("role") not in _ROLES:
        raise row.error(f"{str(item)[:80]} is no message. It needs a role: system, user, assistant or tool.")
    if other_keys := sorted(fields.keys() - {"role", "content"}):
        raise row.error(f"a message has {other_keys[0]!r}, which cannot be sent. Keep only role and content.")
    role = fields["role"]
    content = fields["content"] or ""
    text, placeholders = _join_parts(content if isinstance(content, list) else [content], role, row, images)
    if role == "user" and not text.strip():
        raise row.error("a user message is empty. Fill it in, or remove it.")
    message = Message(role=role, content=content if isinstance(content, str) else text)
    if placeholders:
        message["images"] = placeholders
    return message


def _join_parts(parts: list[Any], role: str, row: Row, images: ImageLoader) -> tuple[str, list[str]]:
    """Return the text of a message's parts with a mark for each image, and the placeholders of those images."""
    text = ""
    placeholders: list[str] = []
    for part in parts:
        part_type = part.get("type") if isinstance(part, dict) else None
        part_text = part.get("text") if part_type in _TEXT_PART_TYPES else part
        part_images = []
        if part_type in _IMAGE_PART_TYPES and role == "user":
            part_images = images.register(part.get("image_url") or part.get("image"), row)
        if part_images:
            placeholders += part_images
            text += IMAGE_MARK * len(part_images)
        elif isinstance(part_text, str):
            text += part_text.replace(IMAGE_MARK, "")
        else:
            raise row.error(f"{str(part)[:80]} cannot be sent. A message holds text, and a user's also images.")
    return text, placeholders
