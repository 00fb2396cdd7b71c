"""Reading a local model's reply to a request with tools."""

from collections.abc import Iterable
from typing import Any

from airflow_compass.backends.call_formats import split_calls
from airflow_compass.backends.local.reply_reader import ReadReply, ReplyReader
from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens
from airflow_compass.backends.local.tool_format import ToolFormat
from airflow_compass.backends.local.turn_format import TurnFormat
from airflow_compass.backends.reasoning import SplitReply, opens_reasoning
from airflow_compass.records import PlannedModel, ToolCall


class CallReader(ReplyReader):
    """Reads calls too, but only in the model's own format, as the server that will run it does."""

    def __init__(
        self, tokenizer: Any, planned: PlannedModel, turn: TurnFormat, template_source: str, tool_format: ToolFormat
    ) -> None:
        super().__init__(tokenizer, planned, turn, template_source)
        self._format = tool_format.calls
        next_tokens = [
            token for token in self._added_ids if token.strip() and tool_format.after_calls.startswith(token)
        ]
        ends = [*self._format.turn_ends, *sorted(next_tokens, key=len)[-1:]]
        self._call_end_ids = {self._added_ids[token] for token in ends if token in self._added_ids}

        # The tokens of a call mean nothing else. Outside a call they are the model's slip, and stay in its text.
        call_ids = {token_id for token_id, token in self._special_tokens.items() if token in tool_format.example}
        self._special_tokens = {key: token for key, token in self._special_tokens.items() if key not in call_ids}
        self._skipped_ids -= call_ids
        self._start_ids -= call_ids
        # A model that goes on to make up the results has ended its turn.
        result_tokens = [token for token in self._special_tokens.values() if token in tool_format.after_calls]
        self._end_ids |= self._special_ids_of(result_tokens) - self._start_ids

    def end_token_ids(self, stops: Iterable[str]) -> set[int]:
        return super().end_token_ids(stops) | self._call_end_ids

    def read(self, prompt: TokenizedPrompt, tokens: Tokens, *, cut_off: bool = True) -> ReadReply:
        tokens, ran_on = self._own_tokens(tokens)

        def split_text(text: str) -> SplitReply:
            try:
                split = self._split(prompt, text)
            except ValueError:
                # A response_template may require a field that a reply with calls does not have.
                split = self._split_text(prompt, text)
            return self._up_to_turn_end(prompt, split, ran_on=ran_on)

        split = split_calls(
            self.decode(tokens),
            prompt.request,
            [self._format],
            cut_off=cut_off and not ran_on,
            markers=self._turn.markers,
            starts_in_reasoning=opens_reasoning(prompt.text, self._turn.markers),
            split_text=split_text,
        )
        if split.tool_call:
            # The model has opened a call in a way that its own format does not allow.
            call_id = prompt.request.call_id(len(split.calls))
            malformed = ToolCall(id=call_id, name="", arguments={}, malformed=split.tool_call)
            split = split._replace(calls=(*split.calls, malformed), tool_call=None)
        return self._without_special_tokens(split, tokens)

    def _stops_of_generation(self, prompt: TokenizedPrompt) -> list[str]:
        return self._turn_end_stops

    def _may_end_generation(self, reply: ReadReply) -> bool:
        # Calls may follow one of the request's stops.
        return reply.split.is_closed
