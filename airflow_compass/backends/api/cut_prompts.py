"""Noticing that a server has cut a prompt to fit its window, which only its count of the tokens betrays."""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace

from airflow_compass.backends.api.errors import ApiError, ErrorKind
from airflow_compass.backends.api.usage import SMALLEST_WINDOW
from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.backends.tokens import MOST_CHARACTERS_PER_TOKEN, fewest_tokens
from airflow_compass.backends.tool_calls import calls_text
from airflow_compass.records import Decoding, Preamble, Reply, Request

_RECOUNT = Decoding(max_tokens=16)


def is_too_few(tokens: int, text: str) -> bool:
    """Return whether a server that counted so many tokens cannot have read the whole text."""
    if tokens < SMALLEST_WINDOW or tokens >= len(text) // MOST_CHARACTERS_PER_TOKEN:
        return False
    # Some servers count words. That is far too few for a script without spaces, but it is the whole text.
    counts_words = abs(tokens - len(text.split())) <= tokens // 10
    return not counts_words and tokens < fewest_tokens(text)


def describe_cut(tokens: int, text: str) -> str:
    """Return the cause and the fix, for a text of which the server read only so many tokens."""
    return (
        f"The server cut the prompt: it read {tokens:,} tokens of at least {fewest_tokens(text):,}. "
        "Give the server a larger context window (at Ollama, OLLAMA_CONTEXT_LENGTH), or use fewer shots."
    )


async def fail_if_cut(request: Request, reply: Reply, ask: Callable[[Request], Awaitable[Reply]]) -> Reply:
    """Return the reply, or a failure in its place if the server has read only a part of the prompt.

    Some servers leave out of their count the start of a prompt that they had cached, and do not say so. Where that
    could explain the count, `ask` sends the prompt once more, with a start that no cache holds.
    """
    tokens = _tokens_read(reply)
    if tokens < SMALLEST_WINDOW:
        return reply
    text = as_text(request)
    if tokens > len(text) // 2:
        # This is more than the messages have, so the server counts tools too, which some gateways do not.
        text += _text_of_tools(request)
    if not is_too_few(tokens, text):
        return reply

    # No cache is likely to have held the examples and most of a long question too.
    is_certain = tokens >= 4 * SMALLEST_WINDOW and is_too_few(2 * tokens, request.question[-1]["content"])
    recount = None if is_certain else await _ask_uncached(request, ask)
    if recount and _tokens_read(recount) >= fewest_tokens(text):
        return reply
    return Reply(
        error=describe_cut(tokens, text),
        retryable=False,
        prompt_tokens=reply.prompt_tokens,
        reply_tokens=reply.reply_tokens,
        estimated=reply.estimated,
    )


def _text_of_tools(request: Request) -> str:
    """Return the part of the tools and the earlier calls that every chat template shows."""
    texts = [calls_text(message.get("tool_calls", ())) for message in request.question]
    for tool in request.tools:
        texts += [tool["name"], tool.get("description", "")]
        properties = tool["parameters"].get("properties")
        for name, schema in properties.items() if isinstance(properties, dict) else ():
            texts += [name, str(schema.get("description", "")) if isinstance(schema, dict) else ""]
    return "".join(f"\n{text}" for text in texts if text)


def _tokens_read(reply: Reply) -> int:
    if reply.counted_prompt_tokens is None:
        return 0
    # Servers differ in whether the one count includes the other.
    return reply.counted_prompt_tokens + (reply.cached_tokens or 0)


async def _ask_uncached(request: Request, ask: Callable[[Request], Awaitable[Reply]]) -> Reply | None:
    first, *others = as_messages(request)
    messages = [first | {"content": f"{uuid.uuid4().hex[:8]}\n{first['content']}"}, *others]
    try:
        return await ask(replace(request, preamble=Preamble(), question=messages, decoding=_RECOUNT, schema=None))
    except ApiError as error:
        if error.kind in (ErrorKind.TRANSIENT, ErrorKind.THROTTLED):
            raise
        return None
