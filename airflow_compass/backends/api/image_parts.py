"""The content of messages with images, in each API's own form."""

import base64
from collections.abc import Callable
from typing import Any

from airflow_compass.backends.prompts import content_parts
from airflow_compass.records import Message, Request, media_type

Content = str | list[dict[str, Any]]


def chat_content(request: Request, message: Message) -> Content:
    """Return a message's content for OpenAI's Chat Completions."""

    def image_part(mime_type: str, data: str) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": _data_url(mime_type, data)}}

    return _content(request, message, "text", image_part)


def responses_content(request: Request, message: Message) -> Content:
    """Return a message's content for OpenAI's Responses API."""

    def image_part(mime_type: str, data: str) -> dict[str, Any]:
        return {"type": "input_image", "image_url": _data_url(mime_type, data), "detail": "auto"}

    return _content(request, message, "input_text", image_part)


def anthropic_content(request: Request, message: Message) -> Content:
    """Return a message's content for Anthropic's API."""

    def image_part(mime_type: str, data: str) -> dict[str, Any]:
        return {"type": "image", "source": {"type": "base64", "media_type": mime_type, "data": data}}

    return _content(request, message, "text", image_part)


def gemini_parts(request: Request, message: Message) -> list[dict[str, Any]]:
    """Return one message's parts for the Gemini API."""
    parts: list[dict[str, Any]] = []
    for part in content_parts(message):
        if part.is_image:
            parts.append({"inline_data": {"mime_type": media_type(part.value), "data": request.read_image(part.value)}})
        else:
            parts.append({"text": part.value})
    return parts


def _content(
    request: Request, message: Message, text_type: str, image_part: Callable[[str, str], dict[str, Any]]
) -> Content:
    """Return a list of parts if the message has images, and else its text."""
    if "images" not in message:
        return message["content"]
    parts = []
    for part in content_parts(message):
        if part.is_image:
            data = base64.b64encode(request.read_image(part.value)).decode()
            parts.append(image_part(media_type(part.value), data))
        else:
            parts.append({"type": text_type, "text": part.value})
    return parts


def _data_url(mime_type: str, data: str) -> str:
    return f"data:{mime_type};base64,{data}"
