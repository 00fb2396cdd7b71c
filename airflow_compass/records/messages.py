"""Chat messages, and the preamble that comes before a question."""

from functools import cached_property
from typing import NotRequired

from typing_extensions import TypedDict

from airflow_compass.digest import digest
from airflow_compass.records.base import Record

IMAGE_MARK = "\ufffc"


class Message(TypedDict):
    """One message of a chat."""

    role: str
    content: str
    images: NotRequired[list[str]]
    """One for each `IMAGE_MARK` in the content. An image is named by its SHA-256 and its type, as in 9f2c….png."""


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
