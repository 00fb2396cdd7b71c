"""Bounds and estimates for the tokens of a text, without the model's tokenizer."""

import re
from typing import Any

from airflow_compass.backends.tool_calls import calls_text
from airflow_compass.records import Reply

# Some gateways do not count tokens, but divide the characters by four.
MOST_CHARACTERS_PER_TOKEN = 5
COUNT_FIELDS = ("prompt_tokens", "cached_tokens", "reply_tokens", "reasoning_tokens")
"""The fields of a reply that hold what a server has counted."""

USUAL_BYTES_PER_TOKEN = 4
_LARGEST_COUNT = 10**12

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


def token_count(value: Any) -> int | None:
    """Return what a server gives as a count of tokens, or None unless it is a whole number that is not negative."""
    if type(value) is not int:
        is_digits = isinstance(value, str) and value.isdecimal() and len(value) <= len(str(_LARGEST_COUNT))
        if not is_digits and not (isinstance(value, float) and value.is_integer()):
            return None
        value = int(value)
    return value if 0 <= value <= _LARGEST_COUNT else None


def fewest_tokens(text: str) -> int:
    """Return a number of tokens that no tokenizer undercuts for this text."""
    return min(int(len(_PIECE.findall(text)) * _TOKENS_PER_PIECE), len(text) // MOST_CHARACTERS_PER_TOKEN)


def byte_length(text: str) -> int:
    """Return the text's length in UTF-8. It bounds the tokens, since none is shorter than a byte."""
    return len(text.encode(errors="replace"))


def usual_tokens(text: str) -> int:
    """Estimate the tokens of a text."""
    return -(-byte_length(text) // USUAL_BYTES_PER_TOKEN)


def written_text(reply: Reply) -> str:
    """Return all that came of a reply: its reasoning, its answer, what followed a stop, and its calls."""
    if reply.raw is not None and not reply.reasoning_is_apart:
        text = reply.raw
    else:
        text = (reply.reasoning or "") + (reply.raw or reply.text) + (reply.refusal or "")
    # Calls that a server has parsed are not in `raw`.
    is_in_raw = reply.raw is not None and all(call["name"] in reply.raw for call in reply.tool_calls)
    return text if is_in_raw else text + calls_text(reply.tool_calls)
