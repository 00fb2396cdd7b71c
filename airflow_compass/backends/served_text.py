"""Splitting text that a server sent, from which it may already have taken the reasoning."""

import re
from collections.abc import Iterable

from airflow_compass.backends.reasoning import SplitReply, split_reply
from airflow_compass.spec.models import ReasoningMarkers

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


def split_served_text(
    text: str,
    stops: Iterable[str],
    markers: ReasoningMarkers | None,
    *,
    reasoning_is_apart: bool,
    starts_in_reasoning: bool = False,
) -> SplitReply:
    """Split as `split_reply` does. With `reasoning_is_apart`, the text is what followed the reasoning."""
    if reasoning_is_apart:
        # Servers leave the blank line after the closing marker, where a stop would end the answer.
        text = _LEADING_BLANK_LINES.sub("", text)
        if markers and markers.end not in text:
            markers = None
    return split_reply(text, stops, markers=markers, starts_in_reasoning=starts_in_reasoning)
