"""Reads a column of messages, and splits it into turns at the points where the model replies."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from airflow_compass.datasets.files.images import ImageLoader
from airflow_compass.datasets.rows import Row
from airflow_compass.records import IMAGE_MARK, Message

_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "human": "user", "bot": "assistant"}
_TEXT_PART_TYPES = ("text", "input_text")
_IMAGE_PART_TYPES = ("image", "image_url", "input_image")


@dataclass(frozen=True)
class Dialogue:
    """A row's messages and reference."""

    turns: list[list[Message]]
    """The messages that come before each of the model's replies."""
    reference: Any
    """With several turns, a list that has one reference or None for each."""


def holds_messages(cell: Any) -> bool:
    """Tell whether a cell is a list of objects that each have a role."""
    items = _parse_list(cell)
    if not isinstance(items, list) or not items:
        return False
    return all(isinstance(item, dict) and "role" in item for item in items)


def read_dialogue(row: Row, column: str, reference: Any, images: ImageLoader) -> Dialogue:
    """Read a row's messages. The model replies at each empty assistant message, between two user messages, and last.

    An assistant message with text is history. But if each user message has a reference, the model replies to each.
    """
    items = _parse_list(row[column])
    if not isinstance(items, list) or not items:
        raise row.error(f'{column} must list messages, such as [{{"role": "user", "content": "Hello"}}].')
    messages = [_read_message(item, row, images) for item in items]
    user_messages = sum(message["role"] == "user" for message in messages)
    if not user_messages:
        raise row.error(f"{column} holds no user message. Add the question.")
    if len(messages) > 1:
        reference = _parse_list(reference)
    each_has_a_reference = user_messages > 1 and isinstance(reference, list) and len(reference) == user_messages
    turns = _split_turns(messages, reply_to_each=each_has_a_reference)
    if len(turns) == 1 or reference is None:
        return Dialogue(turns, reference)
    return Dialogue(turns, _reference_for_each_turn(reference, len(turns), row))


def _split_turns(messages: list[Message], *, reply_to_each: bool) -> list[list[Message]]:
    turns: list[list[Message]] = []
    turn: list[Message] = []
    for message in messages:
        role = message["role"]
        follows_user = bool(turn) and turn[-1]["role"] == "user"
        is_reply_slot = role == "assistant" and (not message["content"] or (reply_to_each and follows_user))
        if follows_user and (is_reply_slot or role == "user"):
            turns.append(turn)
            turn = []
        if not is_reply_slot:
            turn.append(message)
    if turn:
        turns.append(turn)
    return turns


def _reference_for_each_turn(reference: Any, turns: int, row: Row) -> list[Any]:
    """Return a reference or None for each turn. A single reference belongs to the last."""
    answers = reference if isinstance(reference, list) else [reference]
    if len(answers) not in (1, turns):
        raise row.error(f"{turns} turns have {len(answers)} answers. Give one for each turn, or one for the last.")
    padding = [None] * (turns - len(answers))
    return [*padding, *(None if answer == "" else answer for answer in answers)]


def _parse_list(cell: Any) -> Any:
    """Return the list that a table's cell holds as JSON, or else the cell as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[{", '["', "[ ", "[\n")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _read_message(item: Any, row: Row, images: ImageLoader) -> Message:
    if isinstance(item, str):
        item = {"role": "user", "content": item}
    if not isinstance(item, dict) or str(item.get("role")).lower() not in _ROLES:
        raise row.error(f"{str(item)[:80]} is no message. It needs a role: system, user or assistant.")
    other_keys = sorted(key for key, value in item.items() if key not in ("role", "content") and value is not None)
    if other_keys:
        raise row.error(f"a message has {other_keys[0]!r}, which cannot be sent. Keep only role and content.")
    role = _ROLES[item["role"].lower()]
    content = item.get("content") or ""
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
