"""Each vendor's way with tools, written from its SDK's types and its docs, with the refusals of a wrong history.

A signature is a hash of what it signs, so a server can check it without remembering anything.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tests.support.servers import Response, error
from tests.support.tool_server import ScriptedCall, broken_chat_rule
from tests.support.vendors import KEY_VARIABLE, SERVED_MODEL, event_stream

THOUGHT = "Two things are needed.\n\nBoth at once, né?"
_UNSIGNED = "skip_thought_signature_validator"
_REPLY_TOKENS = 60


@dataclass
class Seen:
    """A request, in no particular format."""

    schemas: dict
    """By the tools' names."""
    choice: object = None
    calls: list = field(default_factory=list)
    """The earlier calls, as pairs of a name and arguments."""
    results: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    """The results that are marked as errors, where the API has such a mark."""
    returned: int = 0
    """How many messages came back with the reasoning that the server had given."""


@dataclass
class Step:
    """What the model replies."""

    text: str = ""
    calls: list[ScriptedCall] = field(default_factory=list)
    cut_off: bool = False


class RefusalError(Exception):
    """The vendor would answer with the status 400."""


def demand(condition, message):
    if not condition:
        raise RefusalError(message)


def sign(text):
    """The first bytes give both of the characters in which the alphabets of base64 differ."""
    return base64.b64encode(b"\xfb\xff\xfe" + hashlib.sha256(text.encode()).digest()).decode()


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def prompt_tokens(body):
    return len(json.dumps(body)) // 4


# Chat Completions, in the dialects of several servers.

_DETAILS = [
    {"type": "reasoning.text", "text": THOUGHT, "index": 0, "signature": sign(THOUGHT)},
    {"type": "reasoning.encrypted", "data": sign("hidden"), "index": 1},
]
_THINKING = {"type": "thinking", "thinking": THOUGHT, "signature": sign(THOUGHT)}
_REDACTED = {"type": "redacted_thinking", "data": sign("hidden")}
_REASONING_FIELDS = {
    "deepseek": {"reasoning_content": THOUGHT},
    "vllm": {"reasoning": THOUGHT},
    "groq": {"reasoning": THOUGHT},
    "openrouter": {"reasoning": THOUGHT, "reasoning_details": _DETAILS},
    "gateway": {"reasoning_content": THOUGHT, "thinking_blocks": [_THINKING, _REDACTED]},
}


def read_chat(dialect, body):
    problem = broken_chat_rule(body)
    demand(not problem, problem)
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", ())}
    seen = Seen(schemas, body.get("tool_choice"))
    own_fields = {} if dialect == "groq" else _REASONING_FIELDS.get(dialect, {})
    for message in body["messages"]:
        for name in message.keys() - {"role", "content", "tool_calls", "tool_call_id", *own_fields}:
            raise RefusalError(f"property '{name}' is unsupported")
        if dialect == "deepseek" and message["role"] == "assistant":
            demand(
                message.get("reasoning_content"), "The `reasoning_content` in the thinking mode must be passed back."
            )
        if message["role"] == "tool":
            seen.results.append(message["content"])
        calls = message.get("tool_calls", [])
        seen.calls += [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
        if dialect == "azure":
            demand(all(len(call["id"]) <= 40 for call in calls), "Invalid 'id': string too long.")
        if dialect == "google" and calls:
            signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
            demand(signature, "Function call is missing a thought_signature in functionCall parts.")
            seen.returned += signature == sign(THOUGHT)
        elif own_fields:
            seen.returned += all(message.get(name) == value for name, value in own_fields.items())
    return seen


def write_chat(dialect, call, step):
    calls = [
        {
            "id": "" if dialect == "google" else f"call_{len(call.body['messages'])}_{position}",
            "type": "function",
            "function": {"name": scripted.name, "arguments": scripted.arguments_text},
        }
        for position, scripted in enumerate(step.calls)
    ]
    if calls and dialect == "google":
        calls[0]["extra_content"] = {"google": {"thought_signature": sign(THOUGHT)}}
    reasoning = _REASONING_FIELDS.get(dialect, {})
    finish_reason = "tool_calls" if calls and dialect != "google" else "stop"
    finish_reason = "length" if step.cut_off else finish_reason
    usage = {"prompt_tokens": prompt_tokens(call.body), "completion_tokens": _REPLY_TOKENS}
    envelope = {"id": "c", "created": 0, "model": SERVED_MODEL}
    if not call.body.get("stream"):
        message = {"role": "assistant", "content": step.text or None, "tool_calls": calls or None, **reasoning}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return Response({**envelope, "object": "chat.completion", "choices": [choice], "usage": usage})

    deltas = [{"role": "assistant"}]
    for name, value in reasoning.items():
        deltas += [{name: piece} for piece in (halves(value) if isinstance(value, str) else _block_pieces(value))]
    deltas.append({"content": step.text})
    for index, whole in enumerate(calls):
        if dialect == "google":
            deltas.append({"tool_calls": [whole]})
            continue
        deltas.append({"tool_calls": [whole | {"index": index, "function": whole["function"] | {"arguments": ""}}]})
        for piece in halves(whole["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage})
    return event_stream({**envelope, "object": "chat.completion.chunk", **chunk} for chunk in chunks)


def _block_pieces(blocks):
    signed, hidden = blocks
    text_field = "text" if "text" in signed else "thinking"
    pieces = [signed | {text_field: piece, "signature": ""} for piece in halves(THOUGHT)]
    return [[piece] for piece in (*pieces, signed | {text_field: ""}, hidden)]


# OpenAI's Responses.


def read_responses(body):
    tools = body.get("tools", [])
    demand(all(re.fullmatch(r"[\w-]{1,64}", tool["name"]) for tool in tools), "Invalid 'tools[0].name'.")
    demand(all(tool.get("strict") is False for tool in tools), "The schema would have been made strict.")
    seen = Seen({tool["name"]: tool["parameters"] for tool in tools}, body.get("tool_choice"))
    unanswered, has_reasoning = set(), False
    for item in body["input"]:
        if item.get("type") == "reasoning":
            demand(item.get("encrypted_content") == sign(item["id"]), f"Item with id '{item['id']}' not found.")
            seen.returned += 1
            has_reasoning = True
        elif item.get("type") == "function_call":
            demand(has_reasoning or "id" not in item, "An item was provided without its required 'reasoning' item.")
            demand(item["call_id"] not in unanswered and len(item["call_id"]) <= 64, "Invalid 'call_id'.")
            demand(re.fullmatch(r"[\w-]+", item["name"]), "Invalid 'input[1].name'.")
            unanswered.add(item["call_id"])
            seen.calls.append((item["name"], json.loads(item["arguments"])))
        elif item.get("type") == "function_call_output":
            demand(item["call_id"] in unanswered, "No tool call found for function call output.")
            unanswered.remove(item["call_id"])
            seen.results.append(item["output"])
            has_reasoning = False
    demand(not unanswered, "No tool output found for function call.")
    return seen


def write_responses(call, step):
    number = len(call.body["input"])
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [{"type": "summary_text", "text": THOUGHT}]}
    if "reasoning.encrypted_content" in call.body.get("include", ()):
        reasoning["encrypted_content"] = sign(reasoning["id"])
    output = [reasoning]
    if step.text:
        content = [{"type": "output_text", "text": step.text, "annotations": []}]
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    for position, scripted in enumerate(step.calls):
        ids = {"id": f"fc_{number}_{position}", "call_id": f"call_{number}_{position}"}
        output.append({"type": "function_call", **ids, "name": scripted.name, "arguments": scripted.arguments_text})
    response = {
        "status": "incomplete" if step.cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if step.cut_off else None,
        "output": output,
        "model": SERVED_MODEL,
        "usage": {"input_tokens": prompt_tokens(call.body), "output_tokens": _REPLY_TOKENS},
    }
    if call.body.get("stream"):
        return event_stream([{"type": f"response.{response['status']}", "response": response}], named=True)
    return Response(response)


# Anthropic.


def read_anthropic(body):
    tools = body.get("tools", [])
    demand(all(re.fullmatch(r"[\w-]{1,128}", tool["name"]) for tool in tools), "tools.0.custom.name: wrong pattern")
    seen = Seen({tool["name"]: tool["input_schema"] for tool in tools}, body.get("tool_choice"))
    unanswered, ids = [], set()
    for message in body["messages"]:
        demand(message["role"] in ("user", "assistant"), "messages: Unexpected role.")
        blocks = [] if isinstance(message["content"], str) else message["content"]
        answers = [block for block in blocks if block["type"] == "tool_result"]
        demand([block["tool_use_id"] for block in answers] == unanswered, "Each `tool_use` needs a `tool_result` next.")
        seen.results += [block.get("content", "") for block in answers]
        seen.errors += [block["content"] for block in answers if block.get("is_error")]
        demand(all(block["text"].strip() for block in blocks if block["type"] == "text"), "Text must be non-empty.")
        if thoughts := [block for block in blocks if "thinking" in block["type"]]:
            demand(thoughts == blocks[:2] == [_THINKING, _REDACTED], "`thinking` blocks cannot be modified.")
            seen.returned += 1
        calls = [block for block in blocks if block["type"] == "tool_use"]
        unanswered = [block["id"] for block in calls]
        for block in calls:
            demand(re.fullmatch(r"[\w-]+", block["id"]) and block["id"] not in ids, "`tool_use` ids must be unique.")
            demand(isinstance(block["input"], dict) and block["name"], "tool_use.input: Input should be a dictionary")
            ids.add(block["id"])
            seen.calls.append((block["name"], block["input"]))
    return seen


def write_anthropic(call, step):
    blocks = [_THINKING, _REDACTED, *([{"type": "text", "text": step.text}] if step.text else [])]
    for position, scripted in enumerate(step.calls):
        call_id = f"toolu_{len(call.body['messages'])}_{position}"
        blocks.append({"type": "tool_use", "id": call_id, "name": scripted.name, "input": scripted.arguments})
    stop_reason = "tool_use" if step.calls else "end_turn"
    stop_reason = "max_tokens" if step.cut_off else stop_reason
    usage = {"input_tokens": prompt_tokens(call.body), "output_tokens": _REPLY_TOKENS}
    message = {"id": "m", "type": "message", "role": "assistant", "model": SERVED_MODEL, "usage": usage}
    if not call.body.get("stream"):
        whole = [block | {"input": {}} if isinstance(block.get("input"), str) else block for block in blocks]
        return Response({**message, "content": whole, "stop_reason": stop_reason})

    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        start, deltas = _anthropic_deltas(block)
        events.append({"type": "content_block_start", "index": index, "content_block": block | start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage})
    return event_stream([*events, {"type": "message_stop"}], named=True)


def _anthropic_deltas(block):
    """Return the fields that are empty at a block's start, and the deltas that fill them."""
    match block:
        case {"type": "thinking", "signature": signature}:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(THOUGHT)]
            return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": signature}]
        case {"type": "text", "text": text}:
            return {"text": ""}, [{"type": "text_delta", "text": text}]
        case {"type": "tool_use", "input": arguments}:
            text = ScriptedCall("", arguments).arguments_text if arguments else ""
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in halves(text)]
    return {}, []


# Gemini, which takes its fields' names in either case.


def _field(fields, name):
    return fields.get(name, fields.get(re.sub(r"_(\w)", lambda match: match[1].upper(), name)))


def read_gemini(body):
    declarations = [each for tool in body.get("tools", ()) for each in _field(tool, "function_declarations")]
    schemas = {each["name"]: _field(each, "parameters_json_schema") for each in declarations}
    choice = _field(body.get("toolConfig", {}), "function_calling_config")
    seen = Seen(schemas, choice and (choice["mode"], _field(choice, "allowed_function_names")))
    unanswered = []
    for content in body["contents"]:
        parts = content["parts"]
        demand(all(part != {"text": ""} for part in parts), "Unable to submit request: it has an empty text.")
        answers = [answer for part in parts if (answer := _field(part, "function_response"))]
        demand([answer["name"] for answer in answers] == unanswered, "Each function call needs its response part.")
        seen.results += [next(iter(answer["response"].values())) for answer in answers]
        seen.errors += [answer["response"]["error"] for answer in answers if "error" in answer["response"]]
        call_parts = [part for part in parts if _field(part, "function_call")]
        calls = [_field(part, "function_call") for part in call_parts]
        unanswered = [call["name"] for call in calls]
        seen.calls += [(call["name"], call["args"]) for call in calls]
        if calls:
            signature = (_field(call_parts[0], "thought_signature") or "").replace("-", "+").replace("_", "/")
            dummies = (_UNSIGNED.replace("_", "/"), base64.b64encode(_UNSIGNED.encode()).decode())
            demand(signature in (sign(THOUGHT), *dummies), "Function call is missing a thought_signature.")
            seen.returned += signature == sign(THOUGHT)
    return seen


def write_gemini(call, step):
    parts = [{"text": THOUGHT, "thought": True}, *([{"text": step.text}] if step.text else [])]
    calls = [{"functionCall": {"name": each.name, "args": each.arguments}} for each in step.calls]
    ending = {"finishReason": "STOP"}
    if broken := [each for each in step.calls if isinstance(each.arguments, str)]:
        calls = []
        ending = {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": f"Malformed: {broken[0].arguments}"}
    if calls:
        calls[0]["thoughtSignature"] = sign(THOUGHT)
    usage = {"promptTokenCount": prompt_tokens(call.body), "candidatesTokenCount": _REPLY_TOKENS}

    def chunk(parts, **fields):
        candidate = {"content": {"role": "model", "parts": parts}, **fields}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": SERVED_MODEL}

    if "streamGenerateContent" in call.path:
        return event_stream([*(chunk([part]) for part in parts + calls), chunk([{"text": ""}], **ending)])
    return Response(chunk(parts + calls, **ending))


class ToolVendor(NamedTuple):
    read: Callable
    write: Callable
    model_keys: dict
    base_path: str = "/v1"


def _chat(dialect, base_path="/v1", **model_keys):
    return ToolVendor(partial(read_chat, dialect), partial(write_chat, dialect), model_keys, base_path)


def _library(model):
    return {"backend": "litellm", "model": model, "options": {"library": True}}


TOOL_VENDORS = {
    "chat": _chat("openai"),
    "azure": _chat("azure", "", options={"api_version": "2025-04-01"}),
    **{dialect: _chat(dialect) for dialect in ("vllm", "deepseek", "openrouter", "groq", "google")},
    "gateway": _chat("gateway", backend="litellm"),
    "responses": ToolVendor(read_responses, write_responses, {"backend": "openai_responses"}),
    "anthropic": ToolVendor(read_anthropic, write_anthropic, {"backend": "anthropic"}),
    "gemini": ToolVendor(read_gemini, write_gemini, {"backend": "gemini"}, "/v1beta"),
    "library": _chat("deepseek", **_library("openai/fake")),
    "library-anthropic": ToolVendor(read_anthropic, write_anthropic, _library("anthropic/claude-sonnet-4-5"), ""),
    "library-gemini": ToolVendor(read_gemini, write_gemini, _library("gemini/gemini-3-pro-preview"), "/v1beta"),
}


def start_tool_vendor(scripted, name, model, **options):
    """Start a vendor's server whose model is a function from `Seen` to a `Step`, and return it with a spec's model.

    The server's `seen` has each request that it accepted.
    """
    vendor = TOOL_VENDORS[name]

    def respond(call):
        try:
            seen = vendor.read(call.body)
        except RefusalError as refusal:
            return error(400, str(refusal), code=400, type="invalid_request_error")
        server.seen.append(seen)
        return vendor.write(call, model(seen))

    server = scripted(respond)
    server.seen = []
    keys = server.model(**vendor.model_keys, base_url=server.root + vendor.base_path, api_key_env=KEY_VARIABLE)
    return server, keys | {"retries": 0, "options": keys.get("options", {}) | options | {"check_model": False}}
