"""Rendering a request's messages with a checkpoint's chat template."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from typing import Any

from airflow_compass.backends.local.turn_format import read_turn_format
from airflow_compass.backends.prompts import as_messages, content_parts
from airflow_compass.errors import ModelError
from airflow_compass.records import Message, PlannedModel, Request

_FIXED_DATE = date(2025, 1, 1)
_STRFTIME_NOW_CALL = re.compile(r"""strftime_now\(\s*(?P<quote>['"])(?P<format>.*?)(?P=quote)\s*\)""")
_PROBE_TEXT = "Is this shown?"


class ChatTemplate:
    """A tokenizer's chat template, with the user's variables for it.

    Attributes:
        source: The template's text.
        turn: What it shows of the model's turn.
    """

    def __init__(self, tokenizer: Any, planned: PlannedModel, variables: Mapping[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._label = f"Model {planned.spec.name!r}"
        self.source = with_fixed_date(tokenizer.get_chat_template())
        self._arguments = {**variables, "chat_template": self.source}
        self.turn = read_turn_format(
            partial(tokenizer.apply_chat_template, tokenize=False),
            self.source,
            self._arguments,
            planned.spec.reasoning_markers,
            getattr(tokenizer, "response_template", None),
        )
        self._uses_content_lists = planned.sees_images and self._accepts_content_lists()

    def render(self, request: Request, dropped_examples: int) -> str:
        """Return the prompt's text. If the last message is the assistant's, it is left open for the model to continue.

        For likelihoods thinking is off, and the text ends where the answer starts, past any reasoning or header.

        Raises:
            ModelError: If the template refuses the messages, or cannot show their images.
        """
        messages = as_messages(request, dropped_examples)
        is_prefilled = messages[-1]["role"] == "assistant"
        is_scored = request.method != "gen"
        arguments = {**self._arguments, **self.turn.variables_for_likelihoods} if is_scored else self._arguments
        if request.images and not self._uses_content_lists:
            raise ModelError(f"{self._label}: its chat template has no place for images.")
        try:
            text: str = self._tokenizer.apply_chat_template(
                _with_content_lists(messages) if self._uses_content_lists else messages,
                tokenize=False,
                add_generation_prompt=not is_prefilled,
                continue_final_message=is_prefilled,
                **arguments,
            )
        except Exception as error:
            raise ModelError(f"{self._label}: its chat template refuses {request.name}: {error}") from None
        return self.turn.up_to_answer(text) if is_scored and not is_prefilled else text

    def _accepts_content_lists(self) -> bool:
        """Try whether the template renders a list of parts. Other templates skip such content or print its `repr`."""
        messages = _with_content_lists([Message(role="user", content=_PROBE_TEXT)])
        try:
            text = self._tokenizer.apply_chat_template(messages, tokenize=False, **self._arguments)
        except Exception:
            return False
        return _PROBE_TEXT in text and "'type'" not in text


def with_fixed_date(template: str) -> str:
    """Replace today's date in a template, since it would make a reply depend on the day on which it was asked for."""
    return _STRFTIME_NOW_CALL.sub(lambda call: json.dumps(_FIXED_DATE.strftime(call["format"])), template)


def _with_content_lists(messages: Sequence[Message]) -> list[Any]:
    """Turn each message's content into a list of parts. A vision model's template may silently skip a plain string."""
    converted = []
    for message in messages:
        content = [
            {"type": "image"} if part.is_image else {"type": "text", "text": part.value}
            for part in content_parts(message)
        ]
        converted.append({"role": message["role"], "content": content})
    return converted
