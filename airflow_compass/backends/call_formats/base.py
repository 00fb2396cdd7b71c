"""What a format of calls is, and finding the stretches of a text that hold calls."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from airflow_compass.backends.reply_markers import REASONING_END
from airflow_compass.records import Tool, ToolCall

# The store cannot write much deeper values.
_MAX_DEPTH = 64
_NAME_IN_MALFORMED_CALL = re.compile(r'"(?:tool_)?name"\s*:\s*"([\w.-]+)"')
_LEADING_NAME = re.compile(r'[\s\["]*(?:<function=|call:|functions\.|function<｜tool▁sep｜>)?([\w.-]+)')


class Call(NamedTuple):
    """A call as the model wrote it."""

    name: str
    arguments: dict[str, Any]
    malformed: str | None = None


Reader = Callable[[str, int, Sequence[Tool]], tuple[list[Call], int]]
"""Takes a text, a position in it and the tools. Returns the calls there and where they end, or raises a ValueError."""


def _same_id(call: ToolCall, number: int) -> str:
    return call["id"]


@dataclass(frozen=True)
class CallFormat:
    """How a family of models writes its calls."""

    name: str
    start: str
    """The pattern that opens a block of one or more calls."""
    read: Reader
    end: str | None = None
    """The pattern that closes a block. Without one, any text may follow the calls."""
    turn_ends: tuple[str, ...] = ()
    """The tokens with which a model hands its turn to the tools, if they differ from those after an answer."""
    history_id: Callable[[ToolCall, int], str] = _same_id
    """Takes a call and its number in the conversation, and returns the id that the chat template needs."""


class Block(NamedTuple):
    """A stretch of text that holds calls, with its markers."""

    start: int
    end: int
    calls: list[Call]


def find_blocks(
    text: str, tools: Sequence[Tool], formats: Sequence[CallFormat], reasoning_end: str | None = None
) -> Iterator[Block]:
    """Yield each block of calls, even inside reasoning. Where several formats open at one place, the first counts.

    Args:
        text: What the model wrote.
        tools: Their schemas give the types of values, in formats that write all values as text.
        formats: The formats to look for.
        reasoning_end: The model's own marker that closes its reasoning.
    """
    formats = tuple(formats)
    position = 0
    while start := _any_start(formats).search(text, position):
        call_format = next(each for each in formats if re.compile(each.start).match(text, start.start()))
        try:
            calls, position = _read_block(text, start.end(), tools, call_format)
        except (ValueError, RecursionError):
            # Reasoning may only name the marker, so such a block ends where reasoning does.
            others = [_any_start(formats).pattern, REASONING_END.pattern, r"\Z"]
            if reasoning_end:
                others.append(re.escape(reasoning_end))
            boundary = re.compile(f"{call_format.end or '(?!)'}|(?={'|'.join(others)})")
            end = boundary.search(text, max(start.end(), start.start() + 1))
            assert end
            body = text[start.end() : end.start()].strip()
            calls, position = [Call(_likely_name(body, tools), {}, body or start[0].strip())], end.end()
        yield Block(start.start(), position, calls)


def expect(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    """Return the pattern's match at this position, or raise a ValueError."""
    match = pattern.match(text, position)
    if match is None:
        raise ValueError(f"Expected {pattern.pattern} at {position}.")
    return match


def _read_block(text: str, position: int, tools: Sequence[Tool], call_format: CallFormat) -> tuple[list[Call], int]:
    calls, position = call_format.read(text, position, tools)
    for call in calls:
        if not (isinstance(call.name, str) and call.name and isinstance(call.arguments, dict)):
            raise ValueError("A call needs a name and an object of arguments.")
        if _depth(call.arguments) > _MAX_DEPTH:
            raise ValueError("The arguments are nested too deeply.")
        # This raises for what JSON in UTF-8 cannot hold: NaN, infinity and half of a surrogate pair.
        json.dumps(call, allow_nan=False, ensure_ascii=False).encode()
    if call_format.end is None:
        return calls, position
    # A whole call counts without its closing marker too, if no other text follows it.
    closing = re.compile(rf"\s*(?:{call_format.end}|(?={call_format.start})|\Z)")
    return calls, expect(closing, text, position).end()


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _likely_name(body: str, tools: Sequence[Tool]) -> str:
    """Return the name in a malformed call, or an empty text."""
    leading = _LEADING_NAME.match(body)
    if leading and any(tool["name"] == leading[1] for tool in tools):
        return leading[1]
    named = _NAME_IN_MALFORMED_CALL.search(body)
    return named[1] if named else ""


@cache
def _any_start(formats: tuple[CallFormat, ...]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{call_format.start})" for call_format in formats))
