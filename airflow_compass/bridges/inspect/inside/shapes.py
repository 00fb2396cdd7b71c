"""Translates between Inspect's messages, tools and settings and ours. What has no translation is refused by name."""

from collections.abc import Sequence
from typing import Any

from inspect_ai.model import (
    ChatCompletionChoice,
    ChatMessage,
    ChatMessageAssistant,
    ContentReasoning,
    ContentText,
    GenerateConfig,
    ModelOutput,
    ModelUsage,
)
from inspect_ai.model._call_tools import parse_tool_call
from inspect_ai.tool import ToolCall, ToolChoice, ToolFunction, ToolInfo
from inspect_ai.util._json import json_schema_dump

from .refusal import RefusalError

_REPLY_NUMBER = "compass_reply"
_PASSED_SETTINGS = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "stop_seqs": "stop",
}
_SETTINGS_THAT_INSPECT_APPLIES = ("system_message", "max_tool_output", "reasoning_history", "fail_on_refusal")
SETTINGS_OF_OUR_CLIENT = (
    "max_retries",
    "timeout",
    "attempt_timeout",
    "stream_idle_timeout",
    "max_connections",
    "adaptive_connections",
    "cache",
    "cache_prompt",
    "batch",
    "seed",
)
_NEUTRAL_SETTINGS = {
    "num_choices": 1,
    "best_of": 1,
    "logprobs": False,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "parallel_tool_calls": True,
    "internal_tools": False,
}


def our_generation(config: GenerateConfig) -> dict[str, Any]:
    generation = {}
    for name, value in config.model_dump(exclude_none=True).items():
        is_handled = name in (*_SETTINGS_THAT_INSPECT_APPLIES, *SETTINGS_OF_OUR_CLIENT)
        if name in _PASSED_SETTINGS:
            generation[_PASSED_SETTINGS[name]] = value
        elif not is_handled and _NEUTRAL_SETTINGS.get(name) != value:
            raise RefusalError(f"the task sets {name}, which the bridge cannot pass to a model.")
    return generation


def our_messages(messages: Sequence[ChatMessage]) -> list[dict[str, Any]]:
    """Return them as `Message`s. One that a model wrote also has the number of that `reply`."""
    return [_our_message(message) for message in messages]


def our_tool(tool: ToolInfo) -> dict[str, Any]:
    if tool.options:
        raise RefusalError(f"the task offers {tool.name}, a vendor's built-in tool, which the bridge cannot pass on.")
    return {"name": tool.name, "description": tool.description, "parameters": json_schema_dump(tool.parameters)}


def our_tool_choice(choice: ToolChoice, *, has_tools: bool) -> str:
    if not has_tools:
        return "auto"
    if isinstance(choice, ToolFunction):
        return str(choice.name)
    return "required" if choice == "any" else str(choice)


def inspect_output(reply: dict[str, Any], model: str) -> ModelOutput:
    """Return a model's reply as Inspect's provider for OpenAI's API would."""
    content: Any = reply["text"]
    if reply["reasoning"] or reply["refused"]:
        content = [ContentReasoning(reasoning=reply["reasoning"])] if reply["reasoning"] else []
        content.append(ContentText(text=reply["text"], refusal=reply["refused"] or None))
    message = ChatMessageAssistant(
        id=f"reply-{reply['number']}",
        content=content,
        tool_calls=[_inspect_call(call) for call in reply["tool_calls"]] or None,
        model=model,
        source="generate",
        metadata={_REPLY_NUMBER: reply["number"]},
    )
    prompt_tokens, reply_tokens = reply["prompt_tokens"] or 0, reply["reply_tokens"] or 0
    usage = ModelUsage(
        input_tokens=prompt_tokens,
        output_tokens=reply_tokens,
        total_tokens=prompt_tokens + reply_tokens,
        reasoning_tokens=reply["reasoning_tokens"],
    )
    choice = ChatCompletionChoice(message=message, stop_reason=reply["stop_reason"])
    return ModelOutput(model=model, choices=[choice], usage=usage)


def _inspect_call(call: dict[str, Any]) -> ToolCall:
    if "malformed" not in call:
        return ToolCall(id=call["id"], function=call["name"], arguments=call["arguments"])
    # The model is told what Inspect would tell it. But Inspect mends some calls, which we hold to be wrong.
    problem = parse_tool_call(call["id"], call["name"], call["malformed"]).parse_error
    problem = problem or f"Error parsing the following tool call arguments:\n\n{call['malformed']}"
    return ToolCall(id=call["id"], function=call["name"], arguments={}, parse_error=problem)


def _our_message(message: ChatMessage) -> dict[str, Any]:
    parts = [] if isinstance(message.content, str) else message.content
    for part in parts:
        if part.type not in ("text", "reasoning"):
            raise RefusalError(f"a message of the task holds {part.type} content, and the bridge passes on only text.")
    ours: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        ours |= {"tool_call_id": message.tool_call_id or "", "name": message.function or ""}
        if message.error:
            ours |= {"content": f"Error: {message.error.message}", "is_error": True}
    if message.role == "assistant":
        if message.tool_calls:
            ours["tool_calls"] = [
                {"id": call.id, "name": call.function, "arguments": call.arguments} for call in message.tool_calls
            ]
            if reasoning := "\n".join(part.reasoning for part in parts if part.type == "reasoning"):
                ours["reasoning"] = reasoning
        if _REPLY_NUMBER in (message.metadata or {}):
            ours["reply"] = message.metadata[_REPLY_NUMBER]
    return ours
