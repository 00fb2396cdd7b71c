"""Reading a local model's reply from its tokens, with the special tokens still in it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens
from airflow_compass.backends.local.turn_format import ANSWER_ELEMENTS, REASONING_FIELDS, TurnFormat
from airflow_compass.backends.prompts import as_messages
from airflow_compass.backends.reasoning import (
    SplitReply,
    cut_at_stop,
    join_reasoning,
    may_close_reasoning,
    opens_reasoning,
    split_reply,
    tool_call_error,
)
from airflow_compass.backends.reply_channels import HEADER_TOKENS, MESSAGE_ENDS
from airflow_compass.backends.reply_markers import (
    ANSWER_ENDS,
    ANSWER_STARTS,
    KNOWN_PAIRS,
    PLAIN_TOOL_CALL_STARTS,
    TOOL_CALL_STARTS,
    any_of,
)
from airflow_compass.records import PlannedModel

# These end a document or a turn, whatever else a tokenizer uses them for, such as padding.
_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>")
# Vision models put these around a part of their answer, or in the place of an image.
_INLINE_TOKEN = re.compile(r"(?<![a-z])(?:box|quad|object_ref|image|img|vision|video|audio)(?![a-z])", re.IGNORECASE)
_MARKER_TAIL_TOKENS = 64
# See `make_stop_check`.
_FREE_REREAD_TOKENS = 16_384
_REREADS_PER_TOKEN = 8


class ReadReply(NamedTuple):
    """Generated tokens, taken apart."""

    split: SplitReply
    problem: str | None = None
    """Why the reply cannot be scored."""

    @property
    def is_complete(self) -> bool:
        """Whether the answer has ended, so that further tokens would not belong to it."""
        return self.split.stopped or self.split.is_closed


class ReplyReader:
    """Knows what each special token of one model means in a reply.

    Args:
        tokenizer: A tokenizer of transformers.
        planned: The model as it was planned.
        turn: The form of its turn.
        template_source: The chat template's text, if there is any.
    """

    def __init__(self, tokenizer: Any, planned: PlannedModel, turn: TurnFormat, template_source: str) -> None:
        self._tokenizer = tokenizer
        self._turn = turn
        self._is_chat = bool(planned.spec.chat)
        self._is_encoder_decoder = not planned.reply_shares_window
        added_tokens = tokenizer.added_tokens_decoder
        self._added_ids = {str(token): token_id for token_id, token in added_tokens.items()}
        self._special_tokens = {token_id: str(token) for token_id, token in added_tokens.items() if token.special}
        self._response_template = getattr(tokenizer, "response_template", None) if self._is_chat else None

        # A token that is part of a marker is left to the split, and has none of the other meanings.
        self._marker_text = _marker_text(turn, self._response_template)
        self._end_ids = self._special_ids_of(_USUAL_ENDS)
        next_turn_tokens = [token for token in self._special_tokens.values() if token in turn.between_turns]
        self._start_ids = self._special_ids_of([tokenizer.bos_token, *next_turn_tokens]) - self._end_ids
        inline_tokens = filter(_INLINE_TOKEN.search, self._special_tokens.values())
        harmless_ids = self._special_ids_of([tokenizer.pad_token, tokenizer.unk_token, *inline_tokens])
        self._skipped_ids = harmless_ids - self._end_ids - self._start_ids

        turn_end = turn.turn_end(self._added_ids)
        ends_at_once = turn_end in self._added_ids and turn_end not in self._marker_text
        self._turn_end_id = self._added_ids[turn_end] if turn_end and ends_at_once else None
        self._turn_end_stops = [turn_end] if turn_end and not ends_at_once else []

        def is_own(marker: str) -> bool:
            return marker in template_source or any(token in marker for token in self._added_ids if len(token) > 4)

        self._tool_call_starts = list(filter(is_own, TOOL_CALL_STARTS + PLAIN_TOOL_CALL_STARTS))
        self._answer_elements = [name for name in ANSWER_ELEMENTS if is_own(f"<{name}>")]

    def end_token_ids(self, stops: Iterable[str]) -> set[int]:
        """Return the template's end of turn, and the stops that are special tokens and cannot be part of reasoning."""
        stop_ids = self._special_ids_of(stops)
        return stop_ids if self._turn_end_id is None else {self._turn_end_id, *stop_ids}

    def decode(self, tokens: Tokens) -> str:
        """Return the tokens' text, with all special tokens."""
        return str(self._tokenizer.decode(tokens))

    def read(self, prompt: TokenizedPrompt, tokens: Tokens, *, cut_off: bool = True) -> ReadReply:
        """Split a reply's tokens, which do not include its end token. With `cut_off`, no such token has come."""
        tokens, ran_on = self._own_tokens(tokens)
        try:
            split = self._split(prompt, self.decode(tokens), tokens)
        except ValueError as error:
            split = self._split_text(prompt, self.decode(tokens))
            split = split._replace(tool_call=self._find_tool_call(split, tokens))
            problem = f"The reply does not fit the checkpoint's response_template: {error}"
            return ReadReply(split, tool_call_error(split.tool_call) if split.tool_call else problem)

        split = cut_at_stop(self._up_to_turn_end(prompt, split, ran_on=ran_on), prompt.request.decoding.stop)
        if call := self._find_tool_call(split, tokens):
            return ReadReply(split._replace(tool_call=call), tool_call_error(call))
        return self._without_special_tokens(split, tokens)

    def make_stop_check(self, prompt: TokenizedPrompt) -> Callable[[Tokens], bool]:
        """Return a function that tells whether the answer has ended. Call it after each new token.

        Only the whole reply shows whether a stop is inside the reasoning, where it does not count. It is read again
        only when its last tokens could have changed the result: in open reasoning those that may close it, and
        elsewhere a stop or a special token. A reply that repeats such tokens without end is read at growing
        intervals, so that the work stays linear.
        """
        stops = self._stops_of_generation(prompt)
        # A token holds at least one byte, so a text that has just been completed lies within this many.
        stop_tokens = max((len(stop.encode()) for stop in stops), default=0) + 1
        markers = self._turn.markers
        marker_tokens = max(_MARKER_TAIL_TOKENS, len(markers.end.encode()) + 1 if markers else 0)
        is_in_reasoning = is_due = False
        reread_tokens = 0

        def may_have_changed(tokens: Tokens) -> bool:
            if tokens[-1] in self._special_tokens:
                return True
            if not stops:
                return False
            if is_in_reasoning:
                return may_close_reasoning(self.decode(tokens[-marker_tokens:]), markers)
            tail = self.decode([token for token in tokens[-stop_tokens:] if token not in self._skipped_ids])
            return any(stop in tail for stop in stops)

        def has_ended(tokens: Tokens) -> bool:
            nonlocal is_in_reasoning, is_due, reread_tokens
            is_due = is_due or may_have_changed(tokens)
            if not is_due or reread_tokens > _FREE_REREAD_TOKENS + _REREADS_PER_TOKEN * len(tokens):
                return False
            reread_tokens += len(tokens)
            reply = self.read(prompt, tokens)
            is_in_reasoning = reply.split.ends_in_reasoning
            is_due = reply.split.stopped and self._may_open_reasoning(tokens)
            return self._may_end_generation(reply) and not is_due

        return has_ended

    def _stops_of_generation(self, prompt: TokenizedPrompt) -> list[str]:
        return [*prompt.request.decoding.stop, *self._turn_end_stops]

    def _may_end_generation(self, reply: ReadReply) -> bool:
        return reply.is_complete

    def _up_to_turn_end(self, prompt: TokenizedPrompt, split: SplitReply, *, ran_on: bool) -> SplitReply:
        split = cut_at_stop(self._without_answer_element(prompt, split), self._turn_end_stops)
        return split._replace(stopped=False, is_closed=split.is_closed or split.stopped or ran_on)

    def _may_open_reasoning(self, tokens: Tokens) -> bool:
        """Return whether the reply so far can still become the marker, as GLM's does after its first line break."""
        start = self._turn.reasoning_start
        return start is not None and len(tokens) < _MARKER_TAIL_TOKENS and start.startswith(self.decode(tokens).strip())

    def _special_ids_of(self, tokens: Iterable[str | None]) -> set[int]:
        ids = (self._added_ids.get(token) for token in tokens if token and token not in self._marker_text)
        return {token_id for token_id in ids if token_id is not None and token_id in self._special_tokens}

    def _own_tokens(self, tokens: Tokens) -> tuple[Tokens, bool]:
        """Return the tokens before another turn or document, without harmless ones, and whether there was another."""
        own: Tokens = []
        for token in tokens:
            if token in self._end_ids or (own and token in self._start_ids):
                return own, True
            if token not in self._skipped_ids and token not in self._start_ids:
                own.append(token)
        return own, False

    def _split(self, prompt: TokenizedPrompt, text: str, tokens: Tokens | None = None) -> SplitReply:
        """Split by the checkpoint's `response_template` if it has one, and by the markers that we know.

        With the text's `tokens`, a marker that the model only spells out is none for the `response_template`.
        """
        split = self._split_text(prompt, text)
        # `parse_response` would take the start of the answer that the prompt holds for a part of the reply.
        is_prefilled = prompt.request.question[-1]["role"] == "assistant"
        if not self._response_template or not text or is_prefilled or split.tool_call or split.ends_in_reasoning:
            return split

        if tokens is None:
            message = self._tokenizer.parse_response(text, prefix=prompt.text)
        else:
            message = self._tokenizer.parse_response(tokens, prefix=prompt.tokens)
        reasoning = join_reasoning(*(_as_text(message[name]) for name in REASONING_FIELDS if name in message))
        calls = message.get("tool_calls")
        if reasoning is None and not calls and split.reasoning is not None:
            return split
        content = split_reply(_as_text(message.get("content", "")))
        return content._replace(
            # `parse_response` strips white space, which matters in code and to a stop.
            answer=split.answer if split.answer.strip() == content.answer else content.answer,
            reasoning=join_reasoning(reasoning, content.reasoning),
            is_closed=split.is_closed,
            tool_call=_as_text(calls) if calls else None,
        )

    def _split_text(self, prompt: TokenizedPrompt, text: str) -> SplitReply:
        markers = self._turn.markers
        if markers and markers.start is None and prompt.text.rstrip().endswith(markers.end.strip()):
            # The template has closed the reasoning already.
            markers = None
        return split_reply(text, markers=markers, starts_in_reasoning=opens_reasoning(prompt.text, markers))

    def _without_answer_element(self, prompt: TokenizedPrompt, split: SplitReply) -> SplitReply:
        """Unwrap an answer that the model's own format wraps. If the prompt asks for the tag, a scorer may need it."""
        answer = split.answer.lstrip()
        for name in self._answer_elements:
            start, end = f"<{name}>", f"</{name}>"
            is_wrapped = answer.startswith(start) or prompt.text.rstrip().endswith(start)
            if is_wrapped and not any(start in message["content"] for message in as_messages(prompt.request)):
                return split._replace(answer=answer.removeprefix(start).partition(end)[0].strip("\n"))
        return split

    def _find_tool_call(self, split: SplitReply, tokens: Tokens) -> str | None:
        if split.tool_call:
            return split.tool_call
        # For Gemma, Kimi and Qwen, a call also ends the reasoning.
        text = split.answer + (split.reasoning or "") if split.ends_in_reasoning else split.answer
        for start in self._tool_call_starts:
            # A model that spells a token out in ordinary text is only naming it.
            if start in text and (start not in self._added_ids or self._added_ids[start] in tokens):
                return text[text.index(start) :]
        return None

    def _without_special_tokens(self, split: SplitReply, tokens: Tokens) -> ReadReply:
        """Deal with the special tokens that the split has left, since nothing explains them."""
        generated = [self._special_tokens[token] for token in self._special_tokens.keys() & tokens]
        if not generated:
            return ReadReply(split)
        special_token = re.compile(any_of(generated))
        if split.reasoning:
            split = split._replace(reasoning=special_token.sub("", split.reasoning))
        first = special_token.search(split.answer)
        if first is None:
            return ReadReply(split)

        before = split.answer[: first.start()]
        following = [text for text in special_token.split(split.answer[first.end() :]) if text.strip()]
        if not following and not (split.stopped and self._is_chat):
            return ReadReply(split._replace(answer=before))
        if not self._is_chat and before.strip():
            # A base model has gone on to another document, or to another part of one.
            return ReadReply(split._replace(answer=before, is_closed=True))
        # An encoder-decoder puts a sentinel before each gap that it fills.
        if not self._is_chat and (len(following) == 1 or self._is_encoder_decoder):
            return ReadReply(split._replace(answer=following[0]))
        return ReadReply(
            split,
            f"The reply has the special token {first[0]}, so it is unclear which part is the answer. If the token "
            "opens or closes reasoning, name the model's markers as reasoning: {start: ..., end: ...}. If it ends the "
            "answer, add it to generation.stop.",
        )


def _marker_text(turn: TurnFormat, response_template: Mapping[str, Any] | None) -> str:
    """Return one text with all the markers that can stand inside a reply."""
    markers = [*ANSWER_STARTS, *ANSWER_ENDS, *HEADER_TOKENS, *TOOL_CALL_STARTS]
    markers += [marker for pair in KNOWN_PAIRS for marker in pair[:2] if not marker.startswith(MESSAGE_ENDS)]
    # Without channels, <|end|> is the end of a turn, as it is for Phi.
    if turn.has_channels:
        markers += MESSAGE_ENDS
    if turn.markers:
        markers += [turn.markers.start or "", turn.markers.end]
    for name, described in (response_template or {}).get("fields", {}).items():
        keys = (
            ("open", "open_pattern", "close", "close_pattern") if name in REASONING_FIELDS else ("open", "open_pattern")
        )
        markers += [str(described.get(key, "")).replace("\\", "") for key in keys]
    return "\n".join(markers)


def _as_text(value: Any) -> str:
    """Return a field of a parsed message as text. A `response_template` may repeat a field, or read it as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    return json.dumps(value, ensure_ascii=False)
