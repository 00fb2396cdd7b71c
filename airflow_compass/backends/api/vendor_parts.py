"""What an API wants back with the results of calls. Each part names its API, so that no other is sent it."""

from collections.abc import Callable
from typing import Any

from airflow_compass.records import Message

Part = dict[str, Any]

UNSIGNED_CALL = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that it has not made itself."""


def vendor_parts(api: str, parts: list[Part]) -> list[Part]:
    """Return parts in the API's own shape as `Reply.vendor_parts`."""
    return [{api: part} for part in parts]


def parts_for(api: str, message: Message) -> list[Part]:
    """Return the parts that this API gave with a message. There are none if the message came from anywhere else."""
    return [part[api] for part in message.get("vendor_parts", ()) if api in part]


def with_calls(parts: list[Part], calls: list[Part], is_call: Callable[[Part], bool]) -> list[Part]:
    """Put a message's calls into the places that its parts keep for them, in order. Any more follow at the end."""
    remaining = iter(calls)
    filled = []
    for part in parts:
        if not is_call(part):
            filled.append(part)
        elif call := next(remaining, None):
            filled.append(part | call)
    return [*filled, *remaining]


def without_vendor_parts(messages: list[Message]) -> list[Message]:
    """Return the messages as they are stored in a reply's prompt. The earlier replies hold the parts already."""
    stored = [message.copy() for message in messages]
    for message in stored:
        message.pop("vendor_parts", None)
    return stored
