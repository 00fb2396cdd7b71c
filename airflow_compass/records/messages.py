"""Chat messages, and the preamble that comes before a question."""

from functools import cached_property
from typing import Any, NotRequired

from typing_extensions import TypedDict

from airflow_compass.digest import digest
from airflow_compass.records.base import Record
from airflow_compass.records.tools import ToolCall

IMAGE_MARK = "\ufffc"


class Message(TypedDict):
    """One message of a chat."""

    role: str
    content: str
    images: NotRequired[list[str]]
    """One for each `IMAGE_MARK` in the content. An image is named by its SHA-256 and its type, as in 9f2c….png."""
    tool_calls: NotRequired[list[ToolCall]]
    """The calls in an assistant's message. A message with the role "tool" follows for each."""
    reasoning: NotRequired[str]
    """What the assistant wrote before its calls. Many models want it back while they work with tools."""
    vendor_parts: NotRequired[list[dict[str, Any]]]
    """The `Reply.vendor_parts` of an assistant's message."""
    tool_call_id: NotRequired[str]
    """In a tool's result: the call that it answers."""
    name: NotRequired[str]
    """In a tool's result: the tool's name."""
    is_error: NotRequired[bool]
    """In a tool's result: the content says why the call failed."""


def tool_result(call: ToolCall, content: str, *, is_error: bool) -> Message:
    """Return the message that answers a call. `is_error` is stored only where true, since it enters cache keys."""
    message = Message(role="tool", content=content, tool_call_id=call["id"], name=call["name"])
    if is_error:
        message["is_error"] = True
    return message


def media_type(image: str) -> str:
    """Return the MIME type of a stored image, from its name."""
    return f"image/{image.rpartition('.')[2]}"


def characters(messages: list[Message]) -> int:
    """Count the characters of the messages' text."""
    return sum(len(message["content"]) for message in messages)


class Preamble(Record):
    """The start of a prompt, which many questions share: system messages, the instruction and few-shot examples."""

    system: list[Message] = []
    instruction: str = ""
    chat_instruction: str = ""
    """Follows the instruction, for chat models only."""
    base_cue: str = ""
    """Opens each answer on a new line, for base models only."""
    verbatim: bool = False
    """Continuations follow the prompt as they are, and are cut into tokens as a bridge's tool cuts them."""
    examples: list[list[Message]] = []
    """Kept apart, so that a backend can drop whole ones to fit."""

    @cached_property
    def digest(self) -> str:
        """The preamble's part of a cache key. An optional field enters only where it is set, so older keys hold."""
        parts: list[object] = [self.system, self.instruction, self.examples]
        if self.chat_instruction:
            parts.append(self.chat_instruction)
        if self.base_cue:
            parts.append(["cue", self.base_cue])
        if self.verbatim:
            parts.append(["verbatim"])
        return digest(*parts)

    @cached_property
    def length(self) -> int:
        """The number of its characters."""
        return len(self.instruction) + sum(map(characters, (self.system, *self.examples)))
