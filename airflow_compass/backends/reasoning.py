"""Telling a reply's reasoning from its answer and its tool calls, and ending the answer at a stop."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from airflow_compass.backends.reply_channels import HEADER_END, ChannelMessage, read_channels
from airflow_compass.backends.reply_markers import (
    ANSWER_ENDS,
    ANSWER_STARTS,
    KNOWN_PAIRS,
    REASONING_END,
    REASONING_START,
    TOOL_CALL_STARTS,
    MarkerPair,
    any_of,
)
from airflow_compass.records import ToolCall
from airflow_compass.spec.models import ReasoningMarkers

_NOTHING = re.compile(any_of([]))
_SUFFIXED_TAG = re.compile(r"<(think:\w+)>\Z")
_GRANITE_REPLY = re.compile(r"\s*Here(?:'s| is) my thought process:(.*?)Here(?:'s| is) my response:\s*", re.DOTALL)
# Kimi K3's markers are three tokens each, so the token limit can fall inside one.
_ANSWER_START = re.compile(rf"\s*(?:{any_of(ANSWER_STARTS)}|<\|open\|>\w*\Z)")
_ANSWER_END = re.compile(rf"{any_of(ANSWER_ENDS)}|<\|close\|>\w*\Z")
# ERNIE and Granite wrap the answer so. An element that holds other elements is more likely the answer itself.
_RESPONSE_ELEMENT = re.compile(r"<response>(?!\s*<)(.*?)(?:</response>\s*)?", re.DOTALL)
_TOOL_CALL_START = re.compile(any_of(TOOL_CALL_STARTS))


class SplitReply(NamedTuple):
    """Generated text, taken apart."""

    reasoning: str | None
    answer: str
    stopped: bool
    """Whether a stop ended the answer."""
    lacks_opening: bool = False
    """Whether the text closes reasoning that it never opened, which shows that the prompt did."""
    ends_in_reasoning: bool = False
    """Whether the text ends in reasoning that is still open."""
    is_closed: bool = False
    """Whether the format's own marker ended the answer, so that nothing after it belongs to the reply."""
    tool_call: str | None = None
    """The reply from its first call of a tool on. Such a reply must not be scored by its `answer`."""
    calls: tuple[ToolCall, ...] = ()
    """The calls that `split_calls` has read. Neither `answer` nor `tool_call` holds them."""


def opening_pair(prompt: str, markers: ReasoningMarkers | None = None) -> MarkerPair | None:
    """Return the markers of the reasoning in which a reply to this prompt starts, or None if it starts outside."""
    ending = prompt.rstrip()
    if markers and markers.start is None:
        return MarkerPair("", markers.end)
    if markers and markers.start and ending.endswith(markers.start.strip()):
        return MarkerPair(markers.start, markers.end)
    if tag := _SUFFIXED_TAG.search(ending[-80:]):
        return MarkerPair(tag[0], f"</{tag[1]}>")
    return next((pair for pair in KNOWN_PAIRS if ending.endswith(pair.start.strip())), None)


def opens_reasoning(prompt: str, markers: ReasoningMarkers | None = None) -> bool:
    """Return whether a reply to this prompt starts in its reasoning, as some chat templates make it."""
    return opening_pair(prompt, markers) is not None


def may_close_reasoning(text: str, markers: ReasoningMarkers | None = None) -> bool:
    """Return whether a piece of a reply holds a marker after which the answer can start."""
    if markers and markers.end in text:
        return True
    return bool(REASONING_END.search(text) or HEADER_END.search(text))


def split_reply(
    text: str, stops: Iterable[str] = (), *, markers: ReasoningMarkers | None = None, starts_in_reasoning: bool = False
) -> SplitReply:
    """Split text into reasoning and answer. Reasoning that is never closed leaves no answer.

    Splitting an answer again leaves it as it is, unless `markers` has no start: then all text starts as reasoning.

    Args:
        text: What the model wrote.
        stops: Texts that end the answer. They do not count inside the reasoning.
        markers: The model's own markers. The known formats are split as well.
        starts_in_reasoning: Whether the prompt has already opened the reasoning.
    """
    messages = read_channels(text, starts_in_reasoning=starts_in_reasoning)
    if messages is not None:
        split = _join_messages(messages)
    elif markers and not _GRANITE_REPLY.match(text):
        split = _split_at_own_markers(text, markers, starts_in_reasoning)
    else:
        split = _split_at_known_markers(text, starts_in_reasoning)
    return cut_at_stop(split, stops)


def cut_at_stop(split: SplitReply, stops: Iterable[str]) -> SplitReply:
    """Return the reply with its answer ended before the first stop in it."""
    positions = [split.answer.index(stop) for stop in stops if stop in split.answer]
    if not positions:
        return split
    return split._replace(answer=split.answer[: min(positions)], stopped=True)


def join_reasoning(*parts: str | None) -> str | None:
    """Return the stretches of one reply's reasoning as one text, or None if there is none."""
    present = [part.strip() for part in parts if part is not None]
    return "\n".join(present) if present else None


def tool_call_error(call: str) -> str:
    """Return why a reply fails that calls a tool, where the request has none."""
    return (
        f"The reply is a tool call ({call.strip()[:80]!r}), but the dataset offers no tools. "
        "Give the tools in the dataset, and not in the model's options, its template or its server."
    )


def unknown_format_error(call: str) -> str:
    """Return why a reply fails that calls a tool of the request in a format that we cannot read."""
    return (
        f"The reply is a tool call in a format that we cannot read ({call.strip()[:80]!r}). "
        "Turn on the server's own parser, such as vLLM's --tool-call-parser."
    )


def _join_messages(messages: list[ChannelMessage]) -> SplitReply:
    *earlier, last = messages
    thoughts = messages if last.kind == "reasoning" else earlier
    return SplitReply(
        reasoning=join_reasoning(*(message.text for message in thoughts)),
        answer=last.text.lstrip() if last.kind in ("answer", "remark") else "",
        stopped=False,
        lacks_opening=not messages[0].header,
        ends_in_reasoning=last.kind == "reasoning",
        is_closed=last.kind == "answer" and last.is_closed,
        tool_call=last.header + last.text if last.kind == "call" else None,
    )


def _split_at_own_markers(text: str, markers: ReasoningMarkers, starts_in_reasoning: bool) -> SplitReply:
    start = re.compile(re.escape(markers.start)) if markers.start else _NOTHING
    end = re.compile(re.escape(markers.end))
    if markers.start is None:
        split = _split_between(text, start, end, starts_in_reasoning=True)._replace(lacks_opening=False)
    elif markers.start == markers.end and markers.start in text and not starts_in_reasoning:
        split = _split_between(text.replace(markers.start, "", 1), _NOTHING, end, starts_in_reasoning=True)
        split = split._replace(lacks_opening=False)
    elif markers.start in text or markers.end in text:
        split = _split_between(text, start, end, starts_in_reasoning)
    else:
        return _split_at_known_markers(text, starts_in_reasoning)
    rest = _split_at_known_markers(split.answer, starts_in_reasoning=False)
    return rest._replace(
        reasoning=join_reasoning(split.reasoning, rest.reasoning),
        lacks_opening=split.lacks_opening,
        ends_in_reasoning=split.ends_in_reasoning or rest.ends_in_reasoning,
    )


def _split_at_known_markers(text: str, starts_in_reasoning: bool) -> SplitReply:
    split = _split_between(text, REASONING_START, REASONING_END, starts_in_reasoning)
    answer = split.answer
    if granite := _GRANITE_REPLY.match(answer):
        split = split._replace(reasoning=join_reasoning(split.reasoning, granite[1]))
        answer = answer[granite.end() :]
    if split.reasoning is not None and (element := _RESPONSE_ELEMENT.fullmatch(answer)):
        answer = element[1].strip("\n")
    if start := _ANSWER_START.match(answer):
        answer = answer[start.end() :]

    # Only at the start: further on, an answer may just be naming the marker. Some models first write an empty answer.
    if _TOOL_CALL_START.match(_ANSWER_END.sub("", answer, count=1).lstrip()):
        return split._replace(answer="", tool_call=answer)
    if end := _ANSWER_END.search(answer):
        call = _TOOL_CALL_START.search(answer, end.end())
        return split._replace(answer=answer[: end.start()], tool_call=answer[call.start() :] if call else None)
    return split._replace(answer=answer)


def _split_between(text: str, start: re.Pattern[str], end: re.Pattern[str], starts_in_reasoning: bool) -> SplitReply:
    """Take as the answer what follows the last `end`, up to any further `start`."""
    *thoughts, answer = end.split(text)
    lacks_opening = bool(thoughts) and not start.search(thoughts[0])
    is_open = True
    if starts_in_reasoning and not thoughts:
        thoughts, answer = [answer], ""
    elif unclosed := start.search(answer):
        thoughts.append(answer[unclosed.end() :])
        answer = answer[: unclosed.start()]
    else:
        is_open = False
    reasoning = join_reasoning(*(start.sub("", thought) for thought in thoughts))
    return SplitReply(reasoning, answer.lstrip() if thoughts else answer, False, lacks_opening, is_open)
