"""Deciding, for each request, whether its reply needs room to reason.

A sample's result is the reply under the answer's own limit, unless that limit ends a reply that reasons. Then it is the
reply with room. What the client has learned from other samples only decides which of the two it asks for first.
"""

from typing import Any

from airflow_compass.backends.reasoning import SplitReply, split_reply, tool_call_error
from airflow_compass.backends.served_text import split_served_text
from airflow_compass.records import PlannedModel, Reply, Request
from airflow_compass.records.models import ReasoningHabits

_ROOM_TOKENS = 32_768
_START_OF_REASONING = 200
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def reasoning_room(model: PlannedModel) -> int:
    """Return the tokens that the model may have for reasoning, beyond a limit that the user did not set."""
    if model.spec.reasoning is False or model.traits.replays or not model.reply_shares_window:
        return 0
    return 0 if has_limit_in_body(model) else _ROOM_TOKENS


def has_limit_in_body(model: PlannedModel) -> bool:
    """Whether the option `extra_body` sets the token limit, which then takes the place of ours."""
    return any(_extra_body(model).get(field) is not None for field in _LIMIT_FIELDS)


def _has_thinking_budget(model: PlannedModel) -> bool:
    """Anthropic refuses a request whose limit is below this budget, so there would be no reply to learn from."""
    thinking = _extra_body(model).get("thinking")
    return isinstance(thinking, dict) and "budget_tokens" in thinking


def _extra_body(model: PlannedModel) -> dict[str, Any]:
    body = model.spec.options.get("extra_body")
    return body if isinstance(body, dict) else {}


class ReasoningRoom:
    """What one model's replies have shown of its reasoning, and what follows for a request.

    Args:
        model: The model, with what its spec and its chat template say.
        habits: What other shards have found out.
    """

    def __init__(self, model: PlannedModel, habits: ReasoningHabits | None = None) -> None:
        self._is_served_chat = model.is_served_chat
        self._markers = model.spec.reasoning_markers
        self._user_says_so = model.spec.reasoning is True or self._markers is not None or _has_thinking_budget(model)
        self._known = habits or ReasoningHabits()
        self.is_expected = self._user_says_so or model.reasons or self._known.needs_room
        """Whether to ask with room at once."""
        self._has_needed_room = False
        # Of the replies that tell whether the server's chat template opens the reasoning.
        self._lacking_opening = self._other_replies = 0

    @property
    def habits(self) -> ReasoningHabits:
        """What is known by now."""
        return ReasoningHabits(
            needs_room=self._known.needs_room or self._has_needed_room,
            starts_in_reasoning=bool(self.starts_in_reasoning),
        )

    @property
    def starts_in_reasoning(self) -> bool | None:
        """Whether a server's chat template opens the reasoning. None until a reply has shown it either way.

        We cannot see that template. It shows only in a reply that gets as far as closing the reasoning.
        """
        if self._known.starts_in_reasoning:
            return True
        if not self._lacking_opening and not self._other_replies:
            return None
        return self._lacking_opening > self._other_replies

    def read(self, request: Request, reply: Reply) -> Reply:
        """Split a server's reply by today's markers and knowledge, so that a cached one need not be bought again."""
        if not self._is_served_chat or request.method != "gen" or reply.error is not None or reply.refused:
            return reply
        raw = reply.text if reply.raw is None else reply.raw
        reasoning_is_apart = reply.reasoning_is_apart or (reply.raw is None and reply.reasoning is not None)
        split = split_served_text(raw, request.decoding.stop, self._markers, reasoning_is_apart=reasoning_is_apart)
        if split.tool_call:
            return Reply(prompt=reply.prompt, error=tool_call_error(split.tool_call), retryable=False)

        if split.reasoning is None and self.may_hide_reasoning(reply):
            if self.starts_in_reasoning:
                split = SplitReply(reasoning=raw.strip(), answer="", stopped=False)
        elif self._shows_only_at_its_end(raw, split):
            self._lacking_opening += 1
        # An older cache kept neither a finish reason nor the markers, so its replies that reason tell nothing.
        elif reply.finish_reason or not reasoning_is_apart:
            self._other_replies += 1

        if split.answer == reply.text:
            return reply
        return _with_split(reply, raw, split._replace(reasoning=reply.reasoning) if reasoning_is_apart else split)

    def may_hide_reasoning(self, reply: Reply) -> bool:
        """Whether a reply that shows no reasoning could be just that, ended before its closing marker."""
        return reply.reached_limit and self._is_served_chat and reply.reasoning is None and not reply.shows_reasoning

    def is_needed_by(self, reply: Reply) -> bool:
        """Whether to ask again with room, given the reply under the answer's own limit."""
        if reply.error is not None or reply.refused:
            return False
        is_needed = reply.cut_off if reply.shows_reasoning else self._user_says_so and reply.reached_limit
        if is_needed:
            self.is_expected = self._has_needed_room = True
        return is_needed

    def accepts(self, request: Request, reply_with_room: Reply) -> bool:
        """Whether a reply that had room counts. One that spent the room on its answer does not."""
        reply = reply_with_room
        if reply.error is not None or reply.refused or reply.shows_reasoning or self._user_says_so:
            return True
        if reply.reached_limit:
            return False
        # No token is shorter than a byte, so any more than this were reasoning that the server keeps to itself.
        most_shown = len((reply.raw or reply.text).encode())
        tokens = most_shown if reply.reply_tokens is None else reply.reply_tokens
        return tokens <= request.decoding.max_tokens or tokens > most_shown

    def _shows_only_at_its_end(self, raw: str, split: SplitReply) -> bool:
        """Whether the reply's reasoning would not have been recognized, had it been cut off."""
        if split.lacks_opening or not split.reasoning:
            return split.lacks_opening
        start = split.reasoning[:_START_OF_REASONING]
        return split_reply(raw.partition(start)[0] + start, markers=self._markers).reasoning is None


def _with_split(reply: Reply, raw: str, split: SplitReply) -> Reply:
    fields = {
        "text": split.answer,
        "reasoning": split.reasoning,
        "raw": None if raw == split.answer else raw,
        "cut_off": reply.reached_limit and not split.stopped,
        "stopped_before_limit": reply.reached_limit and split.stopped,
    }
    return reply.model_copy(update=fields)
