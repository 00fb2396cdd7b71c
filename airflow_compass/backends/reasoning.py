"""Telling a reply's reasoning from its answer, and ending the answer at a stop."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from airflow_compass.spec.models import ReasoningMarkers

OPENING_TAGS = ("<think>", "<thinking>", "[THINK]")
CLOSING_TAGS = ("</think>", "</thinking>", "[/THINK]")

_OPENING_TAG = re.compile("|".join(map(re.escape, OPENING_TAGS)))
_CLOSING_TAG = re.compile("|".join(map(re.escape, CLOSING_TAGS)))


class SplitReply(NamedTuple):
    """Generated text, taken apart."""

    reasoning: str | None
    answer: str
    stopped: bool
    """Whether a stop ended the answer."""
    lacks_opening: bool = False
    """Whether the text closes reasoning that it never opened, which shows that the prompt did."""


def opens_reasoning(prompt: str, markers: ReasoningMarkers | None = None) -> bool:
    """Return whether the prompt ends in an opening tag, as some chat templates make it."""
    return prompt.rstrip().endswith(OPENING_TAGS)


def split_reply(
    text: str, stops: Iterable[str] = (), *, markers: ReasoningMarkers | None = None, starts_in_reasoning: bool = False
) -> SplitReply:
    """Split text into reasoning and answer. Reasoning that is never closed leaves no answer.

    Args:
        text: What the model wrote.
        stops: Texts that end the answer. They do not count inside the reasoning.
        starts_in_reasoning: Whether the prompt has already opened a reasoning tag.
    """
    *thoughts, answer = _CLOSING_TAG.split(text)
    lacks_opening = bool(thoughts) and not _OPENING_TAG.search(thoughts[0])
    if starts_in_reasoning and not thoughts:
        thoughts, answer = [answer], ""
    elif unclosed := _OPENING_TAG.search(answer):
        thoughts.append(answer[unclosed.end() :])
        answer = answer[: unclosed.start()]

    reasoning = None
    if thoughts:
        reasoning = "\n".join(_OPENING_TAG.sub("", thought).strip() for thought in thoughts)
        answer = answer.lstrip()

    stop_positions = [answer.index(stop) for stop in stops if stop in answer]
    if stop_positions:
        return SplitReply(reasoning, answer[: min(stop_positions)], True, lacks_opening)
    return SplitReply(reasoning, answer, False, lacks_opening)
