"""Fitting a request's room to reason into what the server allows, which only its refusals tell."""

import re
from dataclasses import astuple, dataclass, replace

from airflow_compass.backends.meter import TOKENS_AROUND_A_MESSAGE
from airflow_compass.backends.prompts import as_messages, tool_text
from airflow_compass.backends.tokens import byte_length
from airflow_compass.records import Request

_WINDOW = re.compile(
    r"(?:context (?:length|window|size)(?: is| of)?|max_model_len(?:=max_total_tokens)?=|max_new_tokens` must be <=)"
    r" ?\(?(\d+)"
    r"|context limit: \d+ \+ \d+ > (\d+)",
    re.I,
)
_PROMPT_TOKENS = re.compile(
    r"(?<!at least )\b(\d+) (?:in the messages|in your prompt|input tokens|tokens from the input|`inputs` tokens)"
    r"|context limit: (\d+) \+"
)
_NUMBER = re.compile(r"(?<![\w.-])\d+(?![\w-])")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
_HTTP_STATUS = re.compile(r"HTTP \d{3}|\bcode\W+\d+")
# No server allows a reply less, so a smaller number in its message is something else.
_LOWEST_OUTPUT_LIMIT = 1000
# Fewer than most text has, so that the estimate is seldom too low.
_BYTES_PER_TOKEN = 3
_TOKENS_OF_A_TEMPLATE = 128


@dataclass(frozen=True)
class ServerLimits:
    """What a server's refusals have shown of its limits, in tokens.

    A request ends up with the same limit whether it was refused itself or an earlier one was.
    """

    window: int | None = None
    longest_reply: int | None = None

    def merged(self, other: "ServerLimits") -> "ServerLimits":
        """Return the tighter of each limit."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return ServerLimits(*(min(filter(None, pair), default=None) for pair in pairs))

    def fit(self, request: Request) -> Request:
        """Return the request with as much of its room to reason as the server is known to allow."""
        if not request.decoding.answer_tokens or self == _UNKNOWN:
            return request
        limit = min(request.decoding.max_tokens, self.longest_reply or request.decoding.max_tokens)
        prompt_tokens = _estimate_prompt_tokens(request)
        # For a long prompt the estimate could cost most of the room, and a refusal tells the true count.
        if self.window and prompt_tokens < self.window // 2:
            limit = min(limit, self.window - prompt_tokens)
        return with_limit(request, limit)


_UNKNOWN = ServerLimits()


def shrink_room(refused: Request, message: str, guess: ServerLimits | None) -> tuple[Request, ServerLimits] | None:
    """Return a refused request with less room to reason, or None if it has none left.

    The limits that come with it are a guess, and hold for other requests only once the smaller one has succeeded.
    """
    limit = refused.decoding.max_tokens
    if limit == refused.decoding.least_max_tokens:
        return None
    message = _THOUSANDS_SEPARATOR.sub("", _HTTP_STATUS.sub("", message))
    window, prompt_tokens = _find_number(_WINDOW, message), _find_number(_PROMPT_TOKENS, message)
    if not window and guess and guess.longest_reply == limit:
        # The number that the server named was itself too much, so it covers the prompt too.
        window = limit
    lower_numbers = [number for number in map(int, _NUMBER.findall(message)) if _LOWEST_OUTPUT_LIMIT <= number < limit]
    if not window and not lower_numbers:
        # Most limits are powers of two, so the next lower one is the best guess.
        window = 2 ** ((_estimate_prompt_tokens(refused) + limit - 1).bit_length() - 1)
    named = ServerLimits(window=window) if window else ServerLimits(longest_reply=max(lower_numbers))

    fitted = named.fit(refused)
    if fitted.decoding.max_tokens < limit:
        return fitted, named
    if window and prompt_tokens and window - prompt_tokens < limit:
        return with_limit(refused, window - prompt_tokens), named
    return with_limit(refused, limit // 2), named


def with_limit(request: Request, max_tokens: int) -> Request:
    """Return the request with another token limit, which is never less than the answer's own."""
    max_tokens = max(max_tokens, request.decoding.least_max_tokens)
    if max_tokens == request.decoding.max_tokens:
        return request
    return replace(request, decoding=request.decoding.changed(max_tokens=max_tokens))


def _find_number(pattern: re.Pattern[str], message: str) -> int | None:
    match = pattern.search(message)
    return int(match[1] or match[2]) if match else None


def _estimate_prompt_tokens(request: Request) -> int:
    messages = as_messages(request)
    texts = [tool_text(request), *(message["content"] + message.get("reasoning", "") for message in messages)]
    text_tokens = sum(map(byte_length, texts)) // _BYTES_PER_TOKEN
    return text_tokens + TOKENS_AROUND_A_MESSAGE * len(messages) + _TOKENS_OF_A_TEMPLATE
