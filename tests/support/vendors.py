"""Each vendor's wire format, written from its SDK's types, and a server that speaks it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from airflow_compass.backends import open_backend
from airflow_compass.records import Access, Decoding, Preamble, Request, SampleName
from airflow_compass.spec import ModelSpec
from tests.support.servers import Response

PROMPT_TOKENS = 11
REPLY_TOKENS = 7
REASONING_TOKENS = 3
SERVED_MODEL = "fake-0613"
KEY = "vendor-key-83b2c1"
KEY_VARIABLE = "VENDOR_KEY"


@dataclass
class ScriptedReply:
    """What the model behind a vendor's server replies, in no particular format."""

    text: str = ""
    reasoning: str = ""
    ending: str = "stop"
    """One of stop, length, refusal and broken. The server never finishes a broken reply."""
    prompt_tokens: int = PROMPT_TOKENS


def event_stream(events, named=False):
    """Return the events as server-sent events, each under the name of its type if `named`."""
    content = ""
    for event in events:
        if named:
            content += f"event: {event['type']}\n"
        content += f"data: {json.dumps(event)}\n\n"
    return Response(content.encode(), headers={"Content-Type": "text/event-stream"})


def in_chat_format(call, reply):
    finish_reason = {"stop": "stop", "length": "length", "refusal": "content_filter", "broken": None}[reply.ending]
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": REPLY_TOKENS,
        "total_tokens": reply.prompt_tokens + REPLY_TOKENS,
        "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
    }
    common_fields = {"id": "c", "created": 0, "model": SERVED_MODEL, "system_fingerprint": "fp_1"}
    if not call.body.get("stream"):
        message = {"role": "assistant", "content": reply.text or None, "reasoning_content": reply.reasoning or None}
        choices = [{"index": 0, "message": message, "finish_reason": finish_reason}] if finish_reason else []
        return Response({**common_fields, "object": "chat.completion", "choices": choices, "usage": usage})

    deltas = [{"role": "assistant", "reasoning_content": reply.reasoning}]
    deltas += [{"content": letter} for letter in reply.text]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if finish_reason:
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
        chunks.append({"choices": [], "usage": usage})
    return event_stream({**common_fields, "object": "chat.completion.chunk", **chunk} for chunk in chunks)


def in_responses_format(call, reply):
    status = {"stop": "completed", "length": "incomplete", "refusal": "completed", "broken": "failed"}[reply.ending]
    if reply.ending == "refusal":
        part = {"type": "refusal", "refusal": "No."}
    else:
        part = {"type": "output_text", "text": reply.text}
    response = {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.ending == "length" else None,
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": reply.reasoning}]},
            {"type": "message", "role": "assistant", "content": [part]},
        ],
        "model": SERVED_MODEL,
        "usage": {
            "input_tokens": reply.prompt_tokens,
            "output_tokens": REPLY_TOKENS,
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        },
    }
    if not call.body.get("stream"):
        return Response(response)

    events = [{"type": "response.output_text.delta", "delta": reply.text}]
    if reply.ending != "broken":
        events.append({"type": f"response.{status}", "response": response})
    return event_stream(events, named=True)


def in_anthropic_format(call, reply):
    stop_reason = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal", "broken": None}[reply.ending]
    blocks = [{"type": "thinking", "thinking": reply.reasoning, "signature": "s"}, {"type": "text", "text": reply.text}]
    usage = {
        "input_tokens": reply.prompt_tokens - 4,
        "cache_read_input_tokens": 4,
        "output_tokens": REPLY_TOKENS,
        "output_tokens_details": {"thinking_tokens": REASONING_TOKENS},
    }
    message = {"id": "m", "type": "message", "role": "assistant", "model": SERVED_MODEL, "usage": usage}
    if not call.body.get("stream"):
        return Response({**message, "content": blocks, "stop_reason": stop_reason})

    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        kind = block["type"]
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | {kind: ""}},
            {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", kind: block[kind]}},
            {"type": "content_block_stop", "index": index},
        ]
    if stop_reason:
        events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage})
        events.append({"type": "message_stop"})
    return event_stream(events, named=True)


def in_gemini_format(call, reply):
    finish_reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY", "broken": None}[reply.ending]
    thought = {"text": reply.reasoning, "thought": True}
    answer = {"text": reply.text}
    usage = {
        "promptTokenCount": reply.prompt_tokens,
        "candidatesTokenCount": REPLY_TOKENS - REASONING_TOKENS,
        "thoughtsTokenCount": REASONING_TOKENS,
    }

    def chunk(parts, finish_reason):
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish_reason}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": SERVED_MODEL}

    if "streamGenerateContent" in call.path:
        return event_stream([chunk([thought], None), chunk([answer], finish_reason)])
    return Response(chunk([thought, answer], finish_reason))


class Vendor(NamedTuple):
    """One way to reach a model through an SDK."""

    format_reply: Callable
    model_keys: dict
    base_path: str = "/v1"


VENDORS = {
    "chat": Vendor(in_chat_format, {"backend": "openai"}),
    "azure": Vendor(in_chat_format, {"backend": "openai", "options": {"api_version": "2025-04-01"}}, base_path=""),
    "responses": Vendor(in_responses_format, {"backend": "openai_responses"}),
    "anthropic": Vendor(in_anthropic_format, {"backend": "anthropic"}),
    "gemini": Vendor(in_gemini_format, {"backend": "gemini"}, base_path="/v1beta"),
    "gateway": Vendor(in_chat_format, {"backend": "litellm"}),
    "library": Vendor(in_chat_format, {"backend": "litellm", "model": "openai/fake", "options": {"library": True}}),
}
_MODEL_LIST = Response({"data": [{"id": "fake"}], "models": [{"name": "models/fake"}]})


def start_vendor(scripted, name, respond, **options):
    """Start a vendor's server, and return it with a model that calls it with the key in `KEY_VARIABLE`.

    If `respond(call)` returns a `ScriptedReply`, that is put in the vendor's format. Anything else is sent as it is.
    """
    vendor = VENDORS[name]

    def respond_in_format(call):
        response = respond(call)
        return vendor.format_reply(call, response) if isinstance(response, ScriptedReply) else response

    server = scripted(respond_in_format, listing=_MODEL_LIST)
    model = server.model(
        **vendor.model_keys, base_url=server.root + vendor.base_path, api_key_env=KEY_VARIABLE, retries=1
    )
    model["options"] = model.get("options", {}) | options
    return server, model


def in_words_of(name, usual, other):
    """Return a `respond` that answers 4 in a vendor's format, with another JSON value in place of the usual one."""

    def respond(call):
        response = VENDORS[name].format_reply(call, ScriptedReply("4"))
        content = response.body.decode() if isinstance(response.body, bytes) else json.dumps(response.body)
        return Response(content.replace(json.dumps(usual), json.dumps(other)).encode(), headers=response.headers)

    return respond


def ask(model, prompts=("What is 0 + 4?",), **request_fields):
    """Return the backend's replies to the prompts, without a run around it."""
    spec = ModelSpec(**model)
    backend = open_backend(spec, Access())
    requests = [
        Request(
            SampleName("quiz", None, index, 0),
            Preamble(),
            [{"role": "user", "content": prompt}],
            decoding=Decoding.of(spec.generation),
            **request_fields,
        )
        for index, prompt in enumerate(prompts)
    ]
    replies = dict(backend.answer(backend.resolve(), requests))
    return [replies[request] for request in requests]
