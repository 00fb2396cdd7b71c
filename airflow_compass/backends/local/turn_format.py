"""What a chat template shows of a model's turn: whether it reasons, where its answer starts, and what ends it.

All of it is found by rendering a short conversation, so it also holds for a model whose encoder is no Jinja template.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.backends.reasoning import opening_pair
from airflow_compass.backends.reply_channels import HEADER_END
from airflow_compass.backends.reply_markers import (
    ANSWER_ENDS,
    ANSWER_STARTS,
    FINAL_CHANNEL,
    GRANITE_PAIR,
    KNOWN_PAIRS,
    REASONING_END,
    MarkerPair,
    any_of,
)
from airflow_compass.spec.models import ReasoningMarkers

Render = Callable[..., str]
"""Takes messages, and `add_generation_prompt` and the template's variables as keywords, and returns a prompt."""

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
"""The names that a `response_template` gives to the reasoning."""
ANSWER_ELEMENTS = ("answer", "response")
"""Hunyuan, GLM-4.1V and ERNIE put their answer into such an element."""
CLOSED_ANSWER = re.compile(rf"(?:\s|{any_of([*ANSWER_ENDS, *(f'</{name}>' for name in ANSWER_ELEMENTS)])})*")
"""What may stand between an answer and the end of the turn."""

_QUESTION, _ANSWER, _NEXT_QUESTION = "Which city?", "Ouagadougou", "And which river?"
_SWITCHES = ("enable_thinking", "thinking")
_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_LAST_TAG = re.compile(rf"({_TAG.pattern})\s*\Z")
_NAMES_REASONING = re.compile(r"think|thought|reason", re.IGNORECASE)
_NAMES_AN_END = re.compile(r"/|end|close|stop|suffix|off|(?<![a-z])no|\A<\w+\|>", re.IGNORECASE)
_OPEN_HEADER = "<|start|>assistant"


@dataclass(frozen=True)
class TurnFormat:
    """The form of a model's turn. The defaults are those of a base model."""

    markers: ReasoningMarkers | None = None
    """The user's markers, or else those of the template if they are of no known format."""
    reasons: bool = False
    reasoning_start: str | None = None
    """What opens the reasoning of a model that reasons, if the template shows it."""
    unknown_opening: str | None = None
    """A token that opens reasoning at the prompt's end, where nothing tells what closes it."""
    between_turns: str = ""
    """What stands between an answer and the next question."""
    has_channels: bool = False
    """Whether a turn is a row of messages, so that a message's end need not be the turn's."""
    variables_for_likelihoods: Mapping[str, bool] = field(default_factory=dict)
    """The template's variables that turn thinking off."""
    closing: str = ""
    """What the template writes between reasoning that the prompt opened and the answer."""
    lead_in: str = ""
    """What must follow any other prompt, for the answer to come next."""

    def turn_end(self, added_tokens: Iterable[str]) -> str | None:
        """Return the token or the tag with which the template ends the model's turn."""
        tokens = [token for token in added_tokens if token.strip() and self.between_turns.startswith(token)]
        if tokens:
            return max(tokens, key=len)
        tag = _TAG.match(self.between_turns)
        return tag[0] if tag else None

    def up_to_answer(self, prompt: str) -> str:
        """Return a prompt for a new turn, continued to the place where the model would start its answer."""
        if _ends_before_answer(prompt, self.markers):
            # Past its reasoning, a model may still owe the marker that opens its answer.
            is_owed = not _ends_with_header(prompt) and not _has_reasoning_end(self.lead_in, self.markers)
            return prompt + self.lead_in if is_owed else prompt
        if pair := opening_pair(prompt, self.markers):
            return prompt + (self.closing or _closing(prompt, pair))
        return prompt + self.lead_in


def read_turn_format(
    render: Render,
    source: str,
    variables: Mapping[str, Any],
    markers: ReasoningMarkers | None,
    response_template: Mapping[str, Any] | None,
) -> TurnFormat:
    """Find the form of a model's turn.

    Args:
        render: Applies the chat template.
        source: The template's text, or an empty one if it has none.
        variables: The user's variables for it.
        markers: The user's markers.
        response_template: The checkpoint's description of its replies, for transformers' `parse_response`.
    """
    prompt = _probe(render, [_QUESTION], variables)
    switched_off = {
        switch: False
        for switch in _SWITCHES
        if _probe(render, [_QUESTION], {**variables, switch: True})
        != _probe(render, [_QUESTION], {**variables, switch: False})
    }
    variables_off = {**variables, **switched_off}
    prompt_off = _probe(render, [_QUESTION], variables_off)
    before_answer = _probe(render, [_QUESTION, _ANSWER], variables_off).partition(_ANSWER)[0]
    written_lead_in = before_answer.removeprefix(prompt_off) if before_answer.startswith(prompt_off) else ""
    conversation = _probe(render, [_QUESTION, _ANSWER, _NEXT_QUESTION], variables)
    after_answer = conversation.partition(_ANSWER)[2].partition(_NEXT_QUESTION)[0]

    markers = markers or _markers_of_template(prompt, source, response_template)
    pair = _shown_pair(source + prompt, markers)
    ends_in_header = prompt_off.endswith(_OPEN_HEADER)
    if _ends_before_answer(prompt, markers):
        reasons = False
    elif opening_pair(prompt, markers) or ends_in_header:
        reasons = True
    else:
        reasons = prompt != prompt_off if switched_off else pair is not None

    leads_to_answer = _ends_before_answer(written_lead_in, markers)
    if ends_in_header and not re.search(r"<\|channel\|>|to=", written_lead_in):
        lead_in = FINAL_CHANNEL
    elif leads_to_answer:
        lead_in = written_lead_in
    elif pair and reasons and not switched_off:
        lead_in = _empty_reasoning(pair)
    else:
        lead_in = ""
    is_opened = opening_pair(prompt_off, markers) is not None
    return TurnFormat(
        markers=markers,
        reasons=reasons,
        reasoning_start=pair.start if pair and reasons else None,
        unknown_opening=None if markers or opening_pair(prompt) else _opening_by_name(prompt),
        between_turns=CLOSED_ANSWER.sub("", after_answer, count=1),
        has_channels=HEADER_END.search(conversation) is not None,
        variables_for_likelihoods=switched_off,
        closing=written_lead_in if is_opened and leads_to_answer else "",
        lead_in="" if is_opened else lead_in,
    )


def _probe(render: Render, texts: list[str], variables: Mapping[str, Any]) -> str:
    """Render a conversation, or return an empty text if the template refuses it."""
    roles = ("user", "assistant", "user")
    # A vision model's template may take only lists of parts.
    for contents in (texts, [[{"type": "text", "text": text}] for text in texts]):
        messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]
        try:
            prompt = render(messages, **{**variables, "add_generation_prompt": len(texts) != 2})
        except Exception:
            continue
        if _QUESTION in prompt:
            return prompt
    return ""


def _markers_of_template(
    prompt: str, source: str, response_template: Mapping[str, Any] | None
) -> ReasoningMarkers | None:
    """Return the markers that the template shows, unless they are those of a known format."""
    if opening_pair(prompt):
        return None
    if GRANITE_PAIR.start in prompt:
        return ReasoningMarkers(start=GRANITE_PAIR.start, end=GRANITE_PAIR.end)
    fields = (response_template or {}).get("fields", {})
    for described in (fields[name] for name in REASONING_FIELDS if name in fields):
        start, end = described.get("open"), described.get("close")
        is_shown = isinstance(start, str) and isinstance(end, str) and start.strip() in source
        if is_shown and not opening_pair(start):
            return ReasoningMarkers(start=start, end=end)
    opening = _opening_by_name(prompt)
    if opening and re.fullmatch(r"<[\w:]+>", opening):
        return ReasoningMarkers(start=opening, end=f"</{opening[1:]}")
    return None


def _opening_by_name(prompt: str) -> str | None:
    """Return the tag at the prompt's end, if its name says that it opens reasoning."""
    tag = _LAST_TAG.search(prompt[-80:])
    if tag and _NAMES_REASONING.search(tag[1]) and not _NAMES_AN_END.search(tag[1]):
        return tag[1]
    return None


def _shown_pair(template_text: str, markers: ReasoningMarkers | None) -> MarkerPair | None:
    if markers:
        return MarkerPair(markers.start or "", markers.end)
    return next(
        (pair for pair in KNOWN_PAIRS if pair.start.strip() in template_text or pair.end in template_text), None
    )


def _ends_before_answer(prompt: str, markers: ReasoningMarkers | None) -> bool:
    """Return whether the prompt ends with closed reasoning, or with what opens an answer."""
    ending = prompt.rstrip()[-200:]
    if markers and ending.endswith(markers.end.strip()) and markers.start != markers.end:
        return True
    return _ends_with_header(ending) or any(end.end() == len(ending) for end in REASONING_END.finditer(ending))


def _has_reasoning_end(text: str, markers: ReasoningMarkers | None) -> bool:
    return bool(REASONING_END.search(text) or (markers and markers.end in text))


def _ends_with_header(prompt: str) -> bool:
    answer_elements = (f"<{name}>" for name in ANSWER_ELEMENTS)
    headers = (*ANSWER_STARTS, *answer_elements, FINAL_CHANNEL, "to=user<|message|>", "<|content_text|>")
    return prompt.rstrip().endswith(headers)


def _closing(prompt: str, pair: MarkerPair) -> str:
    """Return what closes the reasoning that is open at the prompt's end, on a line of its own if it was opened so."""
    on_own_line = prompt.endswith("\n") and not prompt.endswith(pair.start)
    if on_own_line or not _TAG.search(pair.end):
        return f"\n{pair.end}\n\n{pair.answer_start}"
    return pair.end + pair.answer_start


def _empty_reasoning(pair: MarkerPair) -> str:
    opening = f"{pair.start}\n" if pair.start == "<think>" or not _TAG.search(pair.end) else pair.start
    return opening + _closing(opening, pair)
