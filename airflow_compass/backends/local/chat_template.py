"""Rendering a request's messages with a checkpoint's chat template."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cached_property, partial
from typing import Any

from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.tool_format import NoToolsError, ToolFormat, read_tool_format
from airflow_compass.backends.local.turn_format import read_turn_format
from airflow_compass.backends.prompts import as_messages, content_parts
from airflow_compass.errors import ModelError
from airflow_compass.records import Message, PlannedModel, Request, Tool
from airflow_compass.records.tool_shapes import openai_tools

_FIXED_DATE = date(2025, 1, 1)
_STRFTIME_NOW_CALL = re.compile(r"""strftime_now\(\s*(?P<quote>['"])(?P<format>.*?)(?P=quote)\s*\)""")
_PROBE_TEXT = "Is this shown?"


class ChatTemplate:
    """A tokenizer's chat template, with the user's variables for it.

    Args:
        tool_source: The template for conversations with tools, if the checkpoint has one of its own for them.

    Attributes:
        source: The template's text.
        turn: What it shows of the model's turn.
    """

    def __init__(
        self, tokenizer: Any, planned: PlannedModel, variables: Mapping[str, Any], tool_source: str | None = None
    ) -> None:
        self._tokenizer = tokenizer
        self._label = f"Model {planned.spec.name!r}"
        self.source = with_fixed_date(tokenizer.get_chat_template())
        self._arguments = {**variables, "chat_template": self.source}
        self._tool_arguments = {"chat_template": with_fixed_date(tool_source)} if tool_source else {}
        self.turn = read_turn_format(
            partial(tokenizer.apply_chat_template, tokenize=False),
            self.source,
            self._arguments,
            planned.spec.reasoning_markers,
            getattr(tokenizer, "response_template", None),
        )
        self._uses_content_lists = planned.sees_images and self._accepts_content_lists()

    @cached_property
    def tool_format(self) -> ToolFormat:
        """How the model uses tools. Raises a `ModelError` if it cannot."""
        try:
            return read_tool_format(
                self._apply,
                self._arguments | self._tool_arguments,
                self.turn.markers,
                getattr(self._tokenizer, "response_template", None),
            )
        except NoToolsError as error:
            raise ModelError(f"{self._label} cannot be offered tools, since {error}.") from None

    def render(self, request: Request, dropped_examples: int) -> str:
        """Return the prompt's text. If the last message is the assistant's, it is left open for the model to continue.

        For likelihoods thinking is off, and the text ends where the answer starts, past any reasoning or header.

        Raises:
            ModelError: If the template refuses the messages, or cannot show their images or tools.
        """
        messages = as_messages(request, dropped_examples)
        is_prefilled = messages[-1]["role"] == "assistant"
        is_scored = request.method != "gen"
        arguments = {**self._arguments, **self.turn.variables_for_likelihoods} if is_scored else self._arguments
        if request.images and not self._uses_content_lists:
            raise ModelError(f"{self._label}: its chat template has no place for images.")
        if request.tool_choice not in ("auto", "none"):
            raise ModelError(
                f"{self._label}: {request.name} has the tool_choice {request.tool_choice!r}, and a local model cannot "
                "be made to call a tool. Serve it, and use the openai backend."
            )
        if request.tools or any("tool_calls" in message for message in messages):
            messages = self.tool_format.template_messages(messages)
            arguments = arguments | self._tool_arguments
        render = partial(
            self._apply, messages, add_generation_prompt=not is_prefilled, continue_final_message=is_prefilled
        )
        try:
            if request.tools and request.tool_choice == "auto":
                text = _render_with_tools(partial(render, **arguments), request.tools)
            else:
                text = render(**arguments)
        except Exception as error:
            raise ModelError(f"{self._label}: its chat template refuses {request.name}: {error}") from None
        return self.turn.up_to_answer(text) if is_scored and not is_prefilled else text

    def _apply(self, messages: list[Any], **arguments: Any) -> str:
        if self._uses_content_lists:
            messages = _with_content_lists(messages)
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **arguments))

    def _accepts_content_lists(self) -> bool:
        """Try whether the template renders a list of parts. Other templates skip such content or print its `repr`."""
        messages = _with_content_lists([Message(role="user", content=_PROBE_TEXT)])
        try:
            text = self._tokenizer.apply_chat_template(messages, tokenize=False, **self._arguments)
        except Exception:
            return False
        return _PROBE_TEXT in text and "'type'" not in text


def own_tool_template(parts: ModelParts, options: LocalOptions) -> str | None:
    """Return the checkpoint's separate template for tools, unless the user has given a template."""
    return None if "chat_template" in options.tokenizer_kwargs else parts.tool_template


def with_fixed_date(template: str) -> str:
    """Replace today's date in a template, since it would make a reply depend on the day on which it was asked for."""
    return _STRFTIME_NOW_CALL.sub(lambda call: json.dumps(_FIXED_DATE.strftime(call["format"])), template)


def _render_with_tools(render: Callable[..., str], tools: Sequence[Tool]) -> str:
    try:
        return render(tools=openai_tools(tools))
    except Exception:
        # These keys are optional, but templates such as gpt-oss's fail without them.
        completed = [
            {"description": "", **tool, "parameters": {"type": "object", "properties": {}, **tool["parameters"]}}
            for tool in tools
        ]
        return render(tools=openai_tools(completed))


def _with_content_lists(messages: Sequence[Message]) -> list[Any]:
    """Turn each message's content into a list of parts. A vision model's template may silently skip a plain string."""
    converted: list[Any] = []
    for message in messages:
        if "tool_calls" in message or "tool_call_id" in message:
            # Templates join these to their markers as strings.
            converted.append(message)
            continue
        content = [
            {"type": "image"} if part.is_image else {"type": "text", "text": part.value}
            for part in content_parts(message)
        ]
        converted.append({"role": message["role"], "content": content})
    return converted
