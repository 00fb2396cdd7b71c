"""The Chat Completions format, whole or streamed."""

from collections.abc import AsyncIterable
from typing import Any

from airflow_compass.backends.api.errors import ApiError, ErrorKind

_STREAMED_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")


def response_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the request's field that holds a reply to a JSON schema."""
    if not schema:
        return None
    return {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}


def read_completion(completion: Any) -> dict[str, Any]:
    """Return a completion's content as keyword arguments for `ApiBackend.make_reply`."""
    choice = completion["choices"][0]
    message = choice["message"]
    finish_reason = choice.get("finish_reason")
    check_not_aborted(finish_reason)

    text = message.get("content")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if isinstance(text, list):
        # Some servers send typed parts, with the reasoning among them.
        thoughts = [thought for part in text if isinstance(part.get("thinking"), list) for thought in part["thinking"]]
        reasoning = reasoning or _join_text_parts(thoughts)
        text = _join_text_parts(text)
    refused = finish_reason == "content_filter" or bool(message.get("refusal"))
    if not (text or reasoning or refused or finish_reason):
        raise ApiError(ErrorKind.TRANSIENT, "The server sent neither a reply nor a reason for that.")

    usage = completion.get("usage") or {}
    return {
        "text": text,
        "reasoning": reasoning,
        "cut_off": finish_reason in ("length", "model_length"),
        "refused": refused,
        "finish_reason": finish_reason,
        "prompt_tokens": usage.get("prompt_tokens"),
        "reply_tokens": usage.get("completion_tokens"),
        "reasoning_tokens": (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        "served_model": completion.get("model") or None,
        "system_fingerprint": completion.get("system_fingerprint") or None,
    }


def check_not_aborted(finish_reason: str | None) -> None:
    """Raise if the server gave up on a reply, whose text must then not be scored."""
    if finish_reason in ("error", "abort"):
        raise ApiError(ErrorKind.TRANSIENT, f"The server gave up on the reply (finish reason {finish_reason!r}).")


async def join_chunks(chunks: AsyncIterable[Any]) -> dict[str, Any]:
    """Put a stream's chunks together into one completion."""
    pieces: dict[str, list[str]] = {field: [] for field in _STREAMED_FIELDS}
    finish_reason = None
    completion = {}
    async for chunk in chunks:
        for field in ("usage", "model", "system_fingerprint"):
            if chunk.get(field):
                completion[field] = chunk[field]
        for choice in chunk.get("choices") or ():
            finish_reason = choice.get("finish_reason") or finish_reason
            delta = choice.get("delta") or {}
            for field, texts in pieces.items():
                texts.append(delta.get(field) or "")
    if finish_reason is None:
        raise ApiError(ErrorKind.TRANSIENT, "The stream ended before the reply did.")
    message = {field: "".join(texts) for field, texts in pieces.items()}
    return completion | {"choices": [{"message": message, "finish_reason": finish_reason}]}


def _join_text_parts(parts: list[dict[str, Any]]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")
