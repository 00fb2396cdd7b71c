"""Splitting text that a server sent, from which it may already have taken the reasoning."""

import re

from airflow_compass.backends.call_formats import FORMATS, MARKED_FORMATS, CallFormat, split_calls
from airflow_compass.backends.call_formats.json_calls import read_value
from airflow_compass.backends.prompts import as_text
from airflow_compass.backends.reasoning import SplitReply, split_reply
from airflow_compass.backends.reply_markers import PLAIN_TOOL_CALL_STARTS, any_of
from airflow_compass.records import Request
from airflow_compass.spec.models import ModelSpec, ReasoningMarkers

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_LEADING_TAG = re.compile(r"\s*<((?i:reasoning|thoughts?|scratchpad)|Think(?:ing)?|THINK(?:ING)?)>")
_PLAIN_TOOL_CALL = re.compile(any_of(PLAIN_TOOL_CALL_STARTS))
_WITH_BARE_FORMATS = (
    *MARKED_FORMATS,
    # What is left of Mistral's and Granite 3's calls once a server has dropped the special tokens.
    CallFormat("json_list", r'\A\s*(?=\[\s*\{\s*"name")', read_value),
    FORMATS["llama"],
)


def split_served_text(
    text: str,
    request: Request,
    model: ModelSpec,
    *,
    reasoning_is_apart: bool,
    starts_in_reasoning: bool = False,
    cut_off: bool = False,
) -> SplitReply:
    """Split as `split_reply` does, or as `split_calls` if the request has tools.

    With `reasoning_is_apart`, the text is what followed the reasoning.
    """
    markers = model.reasoning_markers or unasked_tags(text, request)
    if reasoning_is_apart:
        # Servers leave the blank line after the closing marker, where a stop would end the answer.
        text = _LEADING_BLANK_LINES.sub("", text)
        if markers and markers.end not in text:
            markers = None
    if request.tools:
        formats = _WITH_BARE_FORMATS if model.options.get("bare_calls") else MARKED_FORMATS
        return split_calls(
            text, request, formats, cut_off=cut_off, markers=markers, starts_in_reasoning=starts_in_reasoning
        )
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
