"""What a chat template shows of how its model uses tools, and putting a history into the shape that it takes.

It is found by rendering a known call and its result. A model can be offered tools only if the template shows all
three, and if one of our formats reads the call back exactly.
"""

import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from airflow_compass.backends.call_formats import FORMATS, CallFormat, find_blocks
from airflow_compass.backends.call_formats.base import Call
from airflow_compass.backends.call_formats.described import described_format
from airflow_compass.backends.local.turn_format import CLOSED_ANSWER, REASONING_FIELDS, Render
from airflow_compass.backends.reasoning import join_reasoning, split_reply
from airflow_compass.records import Message, Tool, ToolCall
from airflow_compass.records.tool_shapes import openai_tools
from airflow_compass.spec.models import ReasoningMarkers

_TOOL = Tool(
    name="find_river",
    description="Finds a river.",
    parameters={
        "type": "object",
        "properties": {
            "zip_code": {"type": "string", "description": "Where it flows."},
            "count": {"type": "integer", "description": "How many."},
            "is_deep": {"type": "boolean", "description": "Whether it is deep."},
            "kinds": {"type": "array", "items": {"type": "string"}, "description": "Its kinds."},
        },
        "required": ["zip_code"],
    },
)
_CALLS = (
    ToolCall(
        id="a1b2c3d4e",
        name=_TOOL["name"],
        arguments={"zip_code": "15001", "count": 2, "is_deep": False, "kinds": ["wild", "tame"]},
    ),
    ToolCall(id="f5g6h7i8j", name=_TOOL["name"], arguments={"zip_code": "08002"}),
)
_RESULTS = ("Orinoco", "Zambezi")
_QUESTION = Message(role="user", content="Which river?")
_UNREADABLE_NAME = "unreadable_call"


class NoToolsError(Exception):
    """The model cannot be offered tools. The message says why, as a clause about the model."""


@dataclass(frozen=True)
class ToolFormat:
    """How one model writes its calls, and how its template wants them back."""

    calls: CallFormat
    takes_json_text: bool = False
    """Whether arguments are JSON text rather than an object."""
    takes_parallel_calls: bool = True
    takes_reasoning: bool = True
    takes_text: bool = True
    """Whether a message with calls may have text too."""
    example: str = ""
    """A call, with its markers."""
    after_calls: str = ""
    """What stands between a message's last call and the first result."""

    def template_messages(self, messages: Sequence[Message]) -> list[Any]:
        """Return the messages with their calls and results in the shapes of transformers."""
        shaped: list[Any] = []
        calls_by_id: dict[str, ToolCall] = {}
        call_count = 0
        for message in _in_order_of_calls(messages, one_at_a_time=not self.takes_parallel_calls):
            if message.get("tool_calls"):
                calls = []
                for call in message["tool_calls"]:
                    named = call | {"name": call["name"] or _UNREADABLE_NAME}
                    calls.append(named | {"id": self.calls.history_id(named, call_count)})
                    calls_by_id[call["id"]] = calls[-1]
                    call_count += 1
                shaped.append(self._message_with_calls(message, calls))
            elif message["role"] == "tool" and (answered := calls_by_id.get(message.get("tool_call_id", ""))):
                shaped.append(message | {"name": answered["name"], "tool_call_id": answered["id"]})
            else:
                shaped.append(message)
        return shaped

    def _message_with_calls(self, message: Message, calls: Sequence[ToolCall]) -> dict[str, Any]:
        text, reasoning = message["content"], message.get("reasoning")
        if not self.takes_text:
            text, reasoning = "", join_reasoning(reasoning, text or None)
        shaped: dict[str, Any] = {"role": "assistant", "content": text, "tool_calls": []}
        if reasoning and self.takes_reasoning:
            shaped |= dict.fromkeys(REASONING_FIELDS, reasoning)
        for call in calls:
            arguments = json.dumps(call["arguments"], ensure_ascii=False) if self.takes_json_text else call["arguments"]
            function = {"name": call["name"], "arguments": arguments}
            shaped["tool_calls"].append({"id": call["id"], "type": "function", "function": function})
        return shaped


def read_tool_format(
    render: Render,
    variables: Mapping[str, Any],
    markers: ReasoningMarkers | None,
    response_template: Mapping[str, Any] | None,
) -> ToolFormat:
    """Find how a model uses tools.

    Args:
        render: Applies the chat template.
        variables: The user's variables for it.
        markers: The model's own markers of reasoning.
        response_template: The checkpoint's description of its replies. It is the last resort, since it can lose the
            type of a value and the white space around it.

    Raises:
        NoToolsError: If the model cannot be offered tools.
    """
    probe = _Probe(render, variables, markers)
    if _TOOL["name"] not in probe.prompt or "zip_code" not in probe.prompt:
        raise NoToolsError(f"its chat template {probe.refusal or 'leaves tools out of the prompt'}")
    call_formats = [*FORMATS.values(), *filter(None, [described_format(response_template)])]
    for call_format in call_formats:
        for takes_json_text in (False, True):
            tool_format = ToolFormat(call_format, takes_json_text)
            if turn := probe.read_back(tool_format, _history(1)):
                return _with_limits(probe, replace(tool_format, example=turn.calls, after_calls=turn.after_calls), turn)

    texts = [
        probe.render(ToolFormat(call_formats[0], as_text).template_messages(_history(1))) for as_text in (False, True)
    ]
    if not any("15001" in text and _RESULTS[0] in text for text in texts):
        problem = "leaves calls or their results out of the prompt" if any(texts) else probe.refusal
        raise NoToolsError(f"its chat template {problem}")
    written = probe.after_prompt(max(texts, key=len)).partition(_RESULTS[0])[0]
    raise NoToolsError(f"its chat template writes calls in a format that we cannot read ({written[:160]!r})")


class _Turn(NamedTuple):
    """The rendered text of a message's calls, and what follows them."""

    calls: str
    after_calls: str
    after_results: str


class _Probe:
    """Renders short conversations with one tool.

    Attributes:
        prompt: The prompt for the question alone.
        refusal: What the template did when it last raised an error.
    """

    def __init__(self, render: Render, variables: Mapping[str, Any], markers: ReasoningMarkers | None) -> None:
        self._render = render
        self._variables = {**variables, "tools": openai_tools([_TOOL]), "add_generation_prompt": True}
        self._markers = markers
        self._texts: dict[str, str] = {}
        self.refusal: str | None = None
        self.prompt = self.render([_QUESTION])

    def render(self, messages: list[Any]) -> str:
        """Return the prompt, or an empty text if the template refuses the messages."""
        key = json.dumps(messages)
        if key not in self._texts:
            try:
                self._texts[key] = self._render(messages, **self._variables)
            except Exception as error:
                self._texts[key], self.refusal = "", f"refuses a conversation with tools ({error})"
        return self._texts[key]

    def after_prompt(self, text: str) -> str:
        """Return what a longer conversation has in the place of the model's first reply, and all that follows."""
        shared = os.path.commonprefix([self.prompt, text])  # noqa: RUF071
        # The two may part inside a tag, as with <think> and <tool_call>.
        open_tag = shared.rfind("<")
        is_inside_tag = shared != self.prompt and open_tag > shared.rfind(">")
        return text[open_tag if is_inside_tag else len(shared) :]

    def read_back(self, tool_format: ToolFormat, history: Sequence[Message]) -> _Turn | None:
        """Return the rendered turn, if it has the history's results and the format reads exactly its calls from it."""
        _, message, *results = history
        text = self.after_prompt(self.render(tool_format.template_messages(history)))
        if not all(result["content"] in text for result in results):
            return None
        written = text.partition(results[0]["content"])[0]
        blocks = list(find_blocks(written, [_TOOL], [tool_format.calls]))
        expected = [Call(call["name"], call["arguments"]) for call in message["tool_calls"]]
        if [call for block in blocks for call in block.calls] != expected:
            return None
        # An unknown marker before the calls would be taken for an answer, or for the end of the turn.
        lead_in = split_reply(written[: blocks[0].start], markers=self._markers)
        if lead_in.answer.strip() or lead_in.tool_call:
            return None
        after_calls = CLOSED_ANSWER.sub("", written[blocks[-1].end :], count=1)
        after_results = text.rpartition(results[-1]["content"])[2]
        return _Turn(written[blocks[0].start : blocks[-1].end], after_calls, after_results)


def _with_limits(probe: _Probe, tool_format: ToolFormat, plain_turn: _Turn) -> ToolFormat:
    """Find out what else the template takes in a message with a call."""

    def keeps_turn(history: Sequence[Message]) -> bool:
        # With text, Gemma 4's template closes the model's turn after the results, and opens no new one.
        prompt = probe.render(tool_format.template_messages(history))
        return "15001" in prompt and prompt.endswith(_RESULTS[0] + plain_turn.after_results)

    takes_parallel_calls = probe.read_back(tool_format, _history(2)) is not None
    tool_format = replace(tool_format, takes_reasoning=keeps_turn(_history(1, reasoning="Hm.")))
    takes_text = keeps_turn(_history(1, reasoning="Hm.", text="One moment."))
    return replace(tool_format, takes_parallel_calls=takes_parallel_calls, takes_text=takes_text)


def _history(call_count: int, *, reasoning: str = "", text: str = "") -> list[Message]:
    calls = list(_CALLS[:call_count])
    results = [
        Message(role="tool", content=result, tool_call_id=call["id"])
        for call, result in zip(calls, _RESULTS, strict=False)
    ]
    return [_QUESTION, Message(role="assistant", content=text, reasoning=reasoning, tool_calls=calls), *results]


def _in_order_of_calls(messages: Sequence[Message], *, one_at_a_time: bool) -> Iterator[Message]:
    """Put results in the order of their calls, which is all that many templates show of which is whose.

    With `one_at_a_time`, each call gets a message of its own, followed by its result.
    """
    position = 0
    while position < len(messages):
        message = messages[position]
        position += 1
        calls = message.get("tool_calls", [])
        if len(calls) < 2:
            yield message
            continue
        results = list(itertools.takewhile(lambda later: later["role"] == "tool", messages[position:]))
        position += len(results)
        order = {call["id"]: number for number, call in enumerate(calls)}
        results.sort(key=lambda result: order.get(result.get("tool_call_id", ""), len(calls)))
        if not one_at_a_time:
            yield from (message, *results)
            continue
        for number, call in enumerate(calls):
            yield (Message(role="assistant", content="") if number else message) | {"tool_calls": [call]}
            yield from results[number : number + 1]
        yield from results[len(calls) :]
