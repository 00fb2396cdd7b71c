"""The finish reasons that are known to be good, in every vendor's words, and the replies that cannot be scored."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from airflow_compass.backends.api.errors import ApiError, ErrorKind, UnscorableError
from airflow_compass.backends.reasoning import tool_call_error

# Gateways pass on their vendors' words, so one list serves all APIs. Case does not count.
_FINISHED = {
    "stop",
    "completed",  # OpenAI's Responses
    "end_turn",  # Anthropic, Bedrock
    "stop_sequence",  # Anthropic, TGI, Cohere
    "eos_token",  # TGI
    "eos",  # Together
    "complete",  # Cohere
    "end",
}
_AT_LIMIT = {
    "length",
    "max_output_tokens",  # OpenAI's Responses
    "max_tokens",  # Anthropic, Gemini, Cohere
    "model_context_window_exceeded",  # Anthropic, Zhipu
    "model_length",  # Mistral
    "continuation",  # Gemini
}
_FILTERED = {
    "content_filter",
    "refusal",  # Anthropic
    "sensitive",  # Zhipu
    "content_filtered",  # Bedrock
    "guardrail_intervened",  # Bedrock
    "error_toxic",  # Cohere
    # The rest are Gemini's.
    "safety",
    "recitation",
    "language",
    "blocklist",
    "prohibited_content",
    "spii",
    "image_safety",
    "image_prohibited_content",
    "image_recitation",
    "escalation",
    "model_armor",
}
_TOOL_CALL = {"tool_calls", "function_call", "tool_use", "tool_call"}
# Gemini's and Bedrock's. Gemini's OpenAI-style endpoint has other words in front.
_FAILED_CALL = ("malformed_function_call", "unexpected_tool_call", "malformed_tool_use")
_GOOD = _FINISHED | _AT_LIMIT | _FILTERED
_LONGEST_NAME = 80
_FORCING_TOOL_CHOICES = ("required", "any", "function", "custom", "tool")


def read_ending(
    reason: str | None, also_finished: Collection[str | None] = (), *, has_tools: bool = False
) -> dict[str, Any]:
    """Return the fields `finish_reason`, `cut_off` and `refused` of a reply that ended for this reason.

    Args:
        reason: The server's word.
        also_finished: Further words that the user vouches for.
        has_tools: Whether the request offers tools.

    Raises:
        ApiError: If the reply is not known to be whole, or ends in a call although no tools were offered.
    """
    reason = reason or None
    word = (reason or "").lower()
    if has_tools and (is_tool_call(reason) or is_failed_call(reason)):
        return {"finish_reason": reason, "cut_off": False, "refused": False}
    if is_tool_call(reason):
        raise unasked_call_error([])
    if word in _GOOD or reason in also_finished:
        return {"finish_reason": reason, "cut_off": word in _AT_LIMIT, "refused": word in _FILTERED}
    if reason is None:
        problem = "The reply ended without a finish reason, so the server may have broken it off."
    else:
        problem = f"The server gave up on the reply, or its finish reason {_quote(reason)} is not known to be good."
    raise ApiError(ErrorKind.TRANSIENT, problem)


def is_tool_call(reason: str | None) -> bool:
    """Return whether a finish reason says that the model waits for a tool's result."""
    return (reason or "").lower() in _TOOL_CALL


def is_failed_call(reason: str | None) -> bool:
    """Return whether a finish reason says that the model wrote a call which the server could not use."""
    return (reason or "").lower().endswith(_FAILED_CALL)


def is_finished(reason: str | None) -> bool:
    """Return whether a finish reason says that the model, or a stop, ended the reply."""
    return (reason or "").lower() in _FINISHED


def unasked_call_error(names: Iterable[object]) -> UnscorableError:
    """Return the error for a reply that calls these tools, of which the request offers none."""
    return UnscorableError(tool_call_error(", ".join(str(name) for name in dict.fromkeys(names) if name) or "unnamed"))


def unknown_part_error(part_type: object) -> UnscorableError:
    """Return the error for a reply with content that is neither text nor reasoning."""
    return UnscorableError(f"The reply has a part of the type {_quote(part_type)}, which cannot be scored as text.")


def forces_tool_call(extra_body: Mapping[str, Any]) -> bool:
    """Return whether a request with these fields can only be answered with a call to one of the user's functions."""
    tools = extra_body.get("tools") or extra_body.get("functions")
    # A server runs its own tools, such as a web search, and goes on to answer in text.
    if not isinstance(tools, list) or not all(map(_is_users_function, tools)):
        return False
    match extra_body:
        case {"tool_choice": str(choice) | {"type": str(choice)}} if choice in _FORCING_TOOL_CHOICES:
            return True
        case {"tool_choice": {"mode": "required"} | {"allowed_tools": {"mode": "required"}}}:
            return True
        case {"function_call": {"name": _}}:
            return True
        case {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}:
            return True
        case {"tool_config": {"function_calling_config": {"mode": "ANY"}}}:
            return True
    return False


def _is_users_function(tool: object) -> bool:
    if not isinstance(tool, dict):
        return False
    if "type" in tool:
        return tool["type"] in ("function", "custom")
    return bool(tool.keys() & {"name", "functionDeclarations", "function_declarations"})


def _quote(name: object) -> str:
    return repr(str(name)[:_LONGEST_NAME])
