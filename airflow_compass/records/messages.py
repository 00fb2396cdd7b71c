"""Chat messages, and the preamble that comes before a question."""

from functools import cached_property
from typing import NotRequired

from typing_extensions import TypedDict

from airflow_compass.digest import digest
from airflow_compass.records.base import Record

IMAGE_MARK = "\ufffc"


class Message(TypedDict):
    role: str
    content: str
    images: NotRequired[list[str]]
    """One for each `IMAGE_MARK` in the content. An image is named by its SHA-256 and its type, as in 9f2c….png."""


def media_type(image: str) -> str:
    return f"image/{image.rpartition('.')[2]}"


def characters(messages: list[Message]) -> int:
    return sum(len(message["content"]) for message in messages)


class Preamble(Record):
    """What comes before a question, and is shared by many."""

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
        cue = [["cue", self.base_cue]] * bool(self.base_cue) + [["verbatim"]] * self.verbatim
        return digest(self.system, self.instruction, self.examples, *filter(None, [self.chat_instruction]), *cue)

    @cached_property
    def length(self) -> int:
        return len(self.instruction) + sum(map(characters, (self.system, *self.examples)))
