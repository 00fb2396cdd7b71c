"""A column of messages: what is sent as it is, and where the model's replies come in."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from airflow_compass.datasets.images import ImageLoader
from airflow_compass.datasets.rows import Row
from airflow_compass.records import IMAGE_MARK, Message

_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "human": "user", "bot": "assistant"}
_IMAGE_PARTS = ("image", "image_url", "input_image")


@dataclass(frozen=True)
class Dialogue:
    turns: list[list[Message]]
    """What comes before each reply."""
    reference: Any
    """With several turns, one for each."""


def holds_messages(cell: Any) -> bool:
    cell = _parsed(cell)
    return isinstance(cell, list) and bool(cell) and all(isinstance(own, dict) and "role" in own for own in cell)


def dialogue_of(row: Row, column: str, reference: Any, images: ImageLoader) -> Dialogue:
    """The model replies at each empty assistant message, between two user messages, and at the end.

    An assistant message with text is history. But where each user message has a reference, all are asked.
    """
    items = _parsed(row[column])
    if not isinstance(items, list) or not items:
        raise row.error(f'{column} must list messages, such as [{{"role": "user", "content": "Hello"}}].')
    messages = [_message(item, row, images) for item in items]
    reference = _parsed(reference) if len(messages) > 1 else reference
    users = sum(message["role"] == "user" for message in messages)
    if not users:
        raise row.error(f"{column} holds no user message. Add the question.")
    asks_all = isinstance(reference, list) and len(reference) == users > 1
    turns: list[list[Message]] = [[]]
    for message in messages:
        after_a_question = bool(turns[-1]) and turns[-1][-1]["role"] == "user"
        is_slot = message["role"] == "assistant" and (not message["content"] or (asks_all and after_a_question))
        if after_a_question and (is_slot or message["role"] == "user"):
            turns.append([])
        if not is_slot:
            turns[-1].append(message)
    turns = list(filter(None, turns))
    if len(turns) == 1 or reference is None:
        return Dialogue(turns, reference)
    answers = reference if isinstance(reference, list) else [reference]
    if len(answers) not in (1, len(turns)):
        raise row.error(f"{len(turns)} turns have {len(answers)} answers. Give one for each turn, or one for the last.")
    return Dialogue(turns, [*[None] * (len(turns) - len(answers)), *(None if own == "" else own for own in answers)])


def _parsed(cell: Any) -> Any:
    """In a table, a list is written as JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[{", '["', "[ ", "[\n")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _message(item: Any, row: Row, images: ImageLoader) -> Message:
    item = {"role": "user", "content": item} if isinstance(item, str) else item
    if not isinstance(item, dict) or str(item.get("role")).lower() not in _ROLES:
        raise row.error(f"{str(item)[:80]} is no message. It needs a role: system, user or assistant.")
    if unknown := sorted(key for key, value in item.items() if key not in ("role", "content") and value is not None):
        raise row.error(f"a message has {unknown[0]!r}, which cannot be sent. Keep only role and content.")
    role, content = _ROLES[item["role"].lower()], item.get("content") or ""
    texts: list[str] = []
    noted: list[str] = []
    parts: list[Any] = content if isinstance(content, list) else [content]
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        text = part.get("text") if kind in ("text", "input_text") else part
        if (
            kind in _IMAGE_PARTS
            and role == "user"
            and (own := images.note(part.get("image_url") or part.get("image"), row))
        ):
            noted += own
            texts.append(IMAGE_MARK * len(own))
        elif isinstance(text, str):
            texts.append(text.replace(IMAGE_MARK, ""))
        else:
            raise row.error(f"{str(part)[:80]} cannot be sent. A message holds text, and a user's also images.")
    if role == "user" and not "".join(texts).strip():
        raise row.error("a user message is empty. Fill it in, or remove it.")
    message = Message(role=role, content=content if isinstance(content, str) else "".join(texts))
    return message | {"images": noted} if noted else message
