"""A request as messages for a chat model, or as one text for a base model."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from airflow_compass.backends.tool_calls import calls_text
from airflow_compass.records import IMAGE_MARK, Message, Request

_BLANK_LINE = "\n\n"


class ContentPart(NamedTuple):
    """A stretch of a message's text, or one of its images."""

    is_image: bool
    value: str
    """The text, or the image's name."""


def as_messages(request: Request, dropped_examples: int = 0) -> list[Message]:
    """Return the prompt for a chat model. Each few-shot example is an exchange of its own.

    Args:
        request: What to ask.
        dropped_examples: How many examples to leave out, from the first on.
    """
    preamble = request.preamble
    turns = [message for example in preamble.examples[dropped_examples:] for message in example]
    turns += request.question
    instruction = _BLANK_LINE.join(filter(None, (preamble.instruction, preamble.chat_instruction)))
    if instruction:
        turns[0] = turns[0] | {"content": instruction + _BLANK_LINE + turns[0]["content"]}
    return [*preamble.system, *turns]


def as_text(request: Request, dropped_examples: int = 0) -> str:
    """Return the prompt for a base model: the system text, instruction, examples and question, between blank lines.

    Args:
        request: What to ask.
        dropped_examples: How many examples to leave out, from the first on.
    """
    preamble = request.preamble
    opening = [*(message["content"] for message in preamble.system), preamble.instruction]
    exchanges = [*preamble.examples[dropped_examples:], request.question]
    paragraphs = [text for text in opening if text]
    paragraphs += [_exchange_as_text(messages, preamble.base_cue) for messages in exchanges]
    return _BLANK_LINE.join(paragraphs)


def system_and_turns(request: Request) -> tuple[str, list[Message]]:
    """Return the system text and the other messages, for an API that takes them separately."""
    messages = as_messages(request)
    system = _BLANK_LINE.join(message["content"] for message in messages if message["role"] == "system")
    return system, [message for message in messages if message["role"] != "system"]


def tool_text(request: Request) -> str:
    """Return about what tools add to a prompt, for estimates of tokens: their definitions, and the earlier calls."""
    texts = [json.dumps(request.tools, ensure_ascii=False)] if request.tools else []
    texts += [calls_text(message["tool_calls"]) for message in request.question if "tool_calls" in message]
    return "\n".join(texts)


def content_parts(message: Message) -> Iterator[ContentPart]:
    """Yield a message's texts and images in order."""
    images = message.get("images", [])
    texts = message["content"].split(IMAGE_MARK, len(images))
    for text, image in zip(texts, [*images, None], strict=True):
        # Anthropic refuses a part that is only white space.
        if text.strip() or not images:
            yield ContentPart(is_image=False, value=text)
        if image:
            yield ContentPart(is_image=True, value=image)


def with_leading_space(context: str, continuation: str) -> str:
    """Return the continuation with a space in front, unless white space already parts it from the context."""
    if context[-1:].strip() and continuation[:1].strip():
        return f" {continuation}"
    return continuation


def _exchange_as_text(messages: Sequence[Message], answer_cue: str) -> str:
    text = ""
    for message in messages:
        if message["role"] == "assistant":
            text += with_leading_space(text, message["content"])
            continue
        if text:
            text += _BLANK_LINE
        text += message["content"]
        if answer_cue and message["role"] == "user":
            text += f"\n{answer_cue}"
    return text
