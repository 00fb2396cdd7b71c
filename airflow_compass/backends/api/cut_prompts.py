"""Noticing that a server has cut a prompt to fit its window, which only its count of the tokens betrays."""

import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace

from airflow_compass.backends.api.errors import ApiError, ErrorKind
from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.records import Decoding, Preamble, Reply, Request

_HAN = "\u3400-\u9fff"
_PUNCTUATION = r'!"(),./:;<=>?\[\]{|}' + "\u3000-\u303f\uff00-\uff0f\uff1a-\uff1f"
# What a tokenizer hardly ever joins with its neighbour. White space and punctuation do not count, since a long run of
# them can be one token.
_PIECE = re.compile(
    r"(\w)\1{3,}"  # a repeated character
    rf"|([{_HAN}]{{5,12}}?)(?=\2)"  # a repeated phrase, which may be a token
    rf"|[{_HAN}]{{1,4}}"
    r"|\d{1,8}"
    rf"|[^\W\d_][^\s\d{_HAN}{_PUNCTUATION}]{{0,31}}"  # a word
)
# A few vocabularies have tokens of several words.
_TOKENS_PER_PIECE = 0.8
# Some gateways do not count tokens, but divide the characters by four.
_MOST_CHARACTERS_PER_TOKEN = 5
_SMALLEST_WINDOW = 256
_RECOUNT = Decoding(max_tokens=16)


def fewest_tokens(text: str) -> int:
    """Return a number of tokens that no tokenizer undercuts for this text."""
    return min(int(len(_PIECE.findall(text)) * _TOKENS_PER_PIECE), len(text) // _MOST_CHARACTERS_PER_TOKEN)


def is_too_few(tokens: int, text: str) -> bool:
    """Return whether a server that counted so many tokens cannot have read the whole text."""
    if tokens < _SMALLEST_WINDOW or tokens >= len(text) // _MOST_CHARACTERS_PER_TOKEN:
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
    if tokens < _SMALLEST_WINDOW:
        return reply
    text = as_text(request)
    if not is_too_few(tokens, text):
        return reply

    # No cache is likely to have held the examples and most of a long question too.
    is_certain = tokens >= 4 * _SMALLEST_WINDOW and is_too_few(2 * tokens, request.question[-1]["content"])
    if not is_certain and (recount := await _ask_uncached(request, ask)):
        reply = reply.model_copy(
            update={
                "prompt_tokens": (reply.prompt_tokens or 0) + (recount.prompt_tokens or 0),
                "reply_tokens": (reply.reply_tokens or 0) + (recount.reply_tokens or 0),
            }
        )
        if _tokens_read(recount) >= fewest_tokens(text):
            return reply
    return Reply(
        error=describe_cut(tokens, text),
        retryable=False,
        prompt_tokens=reply.prompt_tokens,
        reply_tokens=reply.reply_tokens,
    )


def _tokens_read(reply: Reply) -> int:
    # Servers differ in whether the one count includes the other.
    return (reply.prompt_tokens or 0) + (reply.cached_tokens or 0)


async def _ask_uncached(request: Request, ask: Callable[[Request], Awaitable[Reply]]) -> Reply | None:
    first, *others = as_messages(request)
    messages = [first | {"content": f"{uuid.uuid4().hex[:8]}\n{first['content']}"}, *others]
    try:
        return await ask(replace(request, preamble=Preamble(), question=messages, decoding=_RECOUNT, schema=None))
    except ApiError as error:
        if error.kind in (ErrorKind.TRANSIENT, ErrorKind.THROTTLED):
            error.unbilled = False
            raise
        return None
