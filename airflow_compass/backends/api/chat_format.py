"""The Chat Completions format, whole or streamed."""

from collections.abc import AsyncIterable, Collection
from typing import Any

from airflow_compass.backends.api.chat_calls import ChatCalls
from airflow_compass.backends.api.endings import (
    is_failed_call,
    is_tool_call,
    read_ending,
    unasked_call_error,
    unknown_part_error,
)
from airflow_compass.backends.api.errors import ReportedError
from airflow_compass.backends.api.usage import MOST_REASONING_TOKENS, count_at, note_usage
from airflow_compass.backends.reasoning import may_close_reasoning
from airflow_compass.records import Request

# Mistral's citations hold no text.
_PARTS_WITHOUT_TEXT = ("reference", "redacted_thinking")
_OTHER_MEDIA = ("audio", "images")


def response_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the request's field that holds a reply to a JSON schema."""
    if not schema:
        return None
    return {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}


class ChatReply:
    """A reply, put together from a whole completion or from a stream's chunks.

    Attributes:
        finish_reason: The vendor's word for the ending, so far.
    """

    def __init__(self, *, is_stream: bool) -> None:
        self.finish_reason: str | None = None
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._calls = ChatCalls(is_stream=is_stream)
        self._content_parts: list[Any] | None = None
        self._refusals: list[str] = []
        self._unknown_parts: list[object] = []
        self._about: dict[str, Any] = {}

    @classmethod
    def of_completion(cls, completion: Any) -> "ChatReply":
        reply = cls(is_stream=False)
        reply._add_envelope(completion)
        choice = completion["choices"][0]
        reply._add_choice(choice, choice["message"])
        if isinstance(content := choice["message"].get("content"), list):
            reply._content_parts = content
        return reply

    @classmethod
    async def of_stream(cls, chunks: AsyncIterable[Any]) -> "ChatReply":
        reply = cls(is_stream=True)
        async for chunk in chunks:
            reply._add_envelope(chunk)
            for choice in chunk.get("choices") or ():
                if not choice.get("index"):
                    reply._add_choice(choice, choice.get("delta") or {})
        return reply

    def forget_usage(self) -> None:
        """Drop counts of tokens that the server did not give."""
        self._about.pop("usage", None)

    def fields(self, request: Request, also_finished: Collection[str | None]) -> dict[str, Any]:
        """Return the keyword arguments for `ApiBackend.make_reply`, or raise if the reply may not be scored."""
        counts = read_usage(self._about)
        note_usage(counts, "".join(self._thoughts + self._texts))
        if is_tool_call(self.finish_reason) and not request.tools:
            raise unasked_call_error(self._calls.names)
        ending = read_ending(self.finish_reason, also_finished, has_tools=bool(request.tools))
        if self._unknown_parts:
            raise unknown_part_error(self._unknown_parts[0])
        if self._calls.names and not request.tools:
            raise unasked_call_error(self._calls.names)
        if self._calls.names:
            ending |= self._call_fields(request, counts["reply_tokens"], cut_off=ending["cut_off"])
        elif request.tools:
            # The text may hold calls.
            ending["vendor_parts"] = self._calls.vendor_parts(None)
        ending["refused"] |= bool(self._refusals)
        return {
            "text": "".join(self._texts),
            "reasoning": "".join(self._thoughts),
            "refusal": "".join(self._refusals) or None,
            **ending,
            **counts,
            **served_by(self._about),
        }

    def _call_fields(self, request: Request, reply_tokens: int | None, *, cut_off: bool) -> dict[str, Any]:
        # vLLM and transformers say "tool_calls" at the token limit too. Others do not count reasoning against it.
        cut_off = cut_off or reply_tokens == request.decoding.max_tokens
        return {
            "tool_calls": self._calls.read(request, cut_off=cut_off),
            "vendor_parts": self._calls.vendor_parts(self._content_with_reasoning()),
            "cut_off": cut_off,
        }

    def _content_with_reasoning(self) -> object:
        """Return the content as it came, if the reasoning stands in it. A server wants that back in the same place."""
        parts = self._content_parts or []
        if any(isinstance(part, dict) and part.get("type") in ("thinking", "reasoning") for part in parts):
            return parts
        text = "".join(self._texts)
        return text if may_close_reasoning(text) else None

    def _add_envelope(self, completion: Any) -> None:
        raise_reported_error(completion)
        for field in ("usage", "model", "system_fingerprint"):
            if completion.get(field):
                self._about[field] = completion[field]

    def _add_choice(self, choice: Any, message: Any) -> None:
        raise_reported_error(choice)
        # A gateway may close with "stop" a stream that its vendor has ended otherwise.
        if self.finish_reason in (None, "stop"):
            self.finish_reason = finish_reason_of(choice) or self.finish_reason
        self._add_content(message.get("content"), self._texts)
        self._add_content(message.get("reasoning_content") or message.get("reasoning"), self._thoughts)
        if refusal := message.get("refusal"):
            self._refusals.append(refusal if isinstance(refusal, str) else "")
        self._calls.add(message)
        for medium in _OTHER_MEDIA:
            if message.get(medium):
                self._unknown_parts.append(medium)

    def _add_content(self, content: Any, texts: list[str]) -> None:
        """Add a text, or a list of typed parts with the reasoning among them."""
        if isinstance(content, str):
            texts.append(content)
            return
        for part in [content] if isinstance(content, dict) else content or ():
            match part:
                case str(text) | {"type": "text" | "output_text" | "summary_text", "text": str(text)}:
                    texts.append(text)
                case {"type": "thinking" | "reasoning" as part_type}:
                    self._add_content(part.get(part_type) or part.get("summary") or part.get("text"), self._thoughts)
                case {"type": "refusal"}:
                    self._refusals.append(str(part.get("refusal") or ""))
                case {"type": "tool_use" | "tool_call" | "function_call"}:
                    self._calls.add_call(part)
                case _ if part.get("type") not in _PARTS_WITHOUT_TEXT:
                    self._unknown_parts.append(part.get("type"))


def finish_reason_of(choice: Any) -> str | None:
    """Return a choice's finish reason. Behind a gateway that is the vendor's own, if the gateway reports it."""
    reason = choice.get("finish_reason")
    # DashScope writes out the word in the middle of a stream.
    if not reason or reason == "null":
        return None
    # LiteLLM calls every ending "stop" that it does not know, and several failures too.
    native = (choice.get("provider_specific_fields") or choice).get("native_finish_reason")
    return str(native if native and (reason == "stop" or is_failed_call(str(native))) else reason)


def raise_reported_error(payload: Any) -> None:
    """Raise the error that a completion, a chunk or a choice holds, if any."""
    if payload.get("error"):
        raise ReportedError(payload["error"])


def read_usage(completion: Any) -> dict[str, Any]:
    """Return a completion's counts of tokens, as fields of a reply."""
    usage = completion.get("usage")
    cached_tokens = (
        count_at(usage, "prompt_tokens_details", "cached_tokens")
        or count_at(usage, "cached_tokens")
        or count_at(usage, "prompt_cache_hit_tokens")
        or count_at(usage, "cache_read_input_tokens")
    )
    reasoning_tokens = count_at(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning_tokens is None:
        # SGLang has the count at the top.
        reasoning_tokens = count_at(usage, "reasoning_tokens")
    prompt_tokens, reply_tokens = count_at(usage, "prompt_tokens"), count_at(usage, "completion_tokens")
    if prompt_tokens and reply_tokens is not None:
        # Gemini's and xAI's servers leave the reasoning out of the completion's count, but not out of the total.
        left_out = (count_at(usage, "total_tokens") or 0) - prompt_tokens - reply_tokens
        if 0 < left_out <= MOST_REASONING_TOKENS and (left_out == reasoning_tokens or not cached_tokens):
            reply_tokens, reasoning_tokens = reply_tokens + left_out, reasoning_tokens or left_out
    return {
        "prompt_tokens": prompt_tokens,
        "cached_tokens": (cached_tokens or 0) + (count_at(usage, "cache_creation_input_tokens") or 0) or None,
        "reply_tokens": reply_tokens,
        "reasoning_tokens": reasoning_tokens,
    }


def served_by(completion: Any) -> dict[str, Any]:
    """Return what a completion says of the model that gave it, as fields of a reply."""
    names = {"served_model": completion.get("model"), "system_fingerprint": completion.get("system_fingerprint")}
    return {field: str(name) if name else None for field, name in names.items()}
