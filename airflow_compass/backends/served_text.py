"""Splitting text that a server sent, from which it may already have taken the reasoning."""

import re

from airflow_compass.backends.prompts import as_text
from airflow_compass.backends.reasoning import SplitReply, split_reply
from airflow_compass.backends.reply_markers import PLAIN_TOOL_CALL_STARTS, any_of
from airflow_compass.records import Request
from airflow_compass.spec.models import ModelSpec, ReasoningMarkers

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_LEADING_TAG = re.compile(r"\s*<((?i:reasoning|thoughts?|scratchpad)|Think(?:ing)?|THINK(?:ING)?)>")
_PLAIN_TOOL_CALL = re.compile(any_of(PLAIN_TOOL_CALL_STARTS))


def split_served_text(
    text: str, request: Request, model: ModelSpec, *, reasoning_is_apart: bool, starts_in_reasoning: bool = False
) -> SplitReply:
    """Split as `split_reply` does. With `reasoning_is_apart`, the text is what followed the reasoning."""
    markers = model.reasoning_markers or unasked_tags(text, request)
    if reasoning_is_apart:
        # Servers leave the blank line after the closing marker, where a stop would end the answer.
        text = _LEADING_BLANK_LINES.sub("", text)
        if markers and markers.end not in text:
            markers = None
    split = split_reply(text, request.decoding.stop, markers=markers, starts_in_reasoning=starts_in_reasoning)
    # A server without a parser for them leaves the calls in the text.
    if "tools" in model.extra_body and (call := _PLAIN_TOOL_CALL.search(split.answer)):
        return split._replace(tool_call=split.answer[call.start() :])
    return split


def unasked_tags(text: str, request: Request) -> ReasoningMarkers | None:
    """Return the tags with which a reply opens its reasoning. If the prompt asks for them, a scorer may need them."""
    tag = _LEADING_TAG.match(text)
    if tag is None or f"<{tag[1]}>".lower() in as_text(request).lower():
        return None
    return ReasoningMarkers(start=f"<{tag[1]}>", end=f"</{tag[1]}>")
