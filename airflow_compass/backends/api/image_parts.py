"""Messages with images, in each API's own form."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

from airflow_compass.backends.prompts import content_parts
from airflow_compass.records import Message, Request, media_type


def chat_messages(request: Request, messages: Sequence[Message]) -> list[Any]:
    """Return the messages for OpenAI's Chat Completions."""

    def image_part(mime_type: str, data: str) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": _data_url(mime_type, data)}}

    return _inline_images(request, messages, "text", image_part)


def responses_messages(request: Request, messages: Sequence[Message]) -> list[Any]:
    """Return the messages for OpenAI's Responses API."""

    def image_part(mime_type: str, data: str) -> dict[str, Any]:
        return {"type": "input_image", "image_url": _data_url(mime_type, data), "detail": "auto"}

    return _inline_images(request, messages, "input_text", image_part)


def anthropic_messages(request: Request, messages: Sequence[Message]) -> list[Any]:
    """Return the messages for Anthropic's API."""

    def image_part(mime_type: str, data: str) -> dict[str, Any]:
        return {"type": "image", "source": {"type": "base64", "media_type": mime_type, "data": data}}

    return _inline_images(request, messages, "text", image_part)


def gemini_parts(request: Request, message: Message) -> list[dict[str, Any]]:
    """Return one message's parts for the Gemini API."""
    parts: list[dict[str, Any]] = []
    for part in content_parts(message):
        if part.is_image:
            parts.append({"inline_data": {"mime_type": media_type(part.value), "data": request.read_image(part.value)}})
        else:
            parts.append({"text": part.value})
    return parts


def _inline_images(
    request: Request, messages: Sequence[Message], text_type: str, image_part: Callable[[str, str], dict[str, Any]]
) -> list[Any]:
    """Turn the content of each message that has images into a list of parts. Other messages stay as they are."""

    def with_parts(message: Message) -> dict[str, Any]:
        parts = []
        for part in content_parts(message):
            if part.is_image:
                data = base64.b64encode(request.read_image(part.value)).decode()
                parts.append(image_part(media_type(part.value), data))
            else:
                parts.append({"type": text_type, "text": part.value})
        return {"role": message["role"], "content": parts}

    return [with_parts(message) if "images" in message else message for message in messages]


def _data_url(mime_type: str, data: str) -> str:
    return f"data:{mime_type};base64,{data}"
