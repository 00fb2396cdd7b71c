"""The calls in a Chat Completions reply, whole or streamed, and the fields that have to go back with them."""

import json
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.backends.api.chat_request import CHAT_API
from airflow_compass.backends.api.vendor_parts import vendor_parts
from airflow_compass.backends.tool_calls import make_call, parse_arguments
from airflow_compass.records import Request, ToolCall

_REASONING_TEXTS = ("reasoning_content", "reasoning")
# OpenRouter's and MiniMax's, and LiteLLM's for Anthropic and for OpenAI's Responses.
_REASONING_BLOCKS = ("reasoning_details", "thinking_blocks", "reasoning_items")
_TEXT_OF_A_BLOCK = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}
_LITELLM_FIELDS = "provider_specific_fields"


@dataclass
class _Call:
    id: object = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    signatures: dict[str, Any] = field(default_factory=dict)

    def is_ended_by(self, name: str, call_id: object, arguments: str) -> bool:
        """Whether a stream's piece starts another call. Gemini gives all calls one index; others repeat the name."""
        if not name or not self.name:
            return False
        if call_id and call_id != self.id:
            return True
        so_far = "".join(self.arguments)
        if name != self.name:
            return bool(so_far)
        return arguments.lstrip().startswith("{") and parse_arguments(so_far) is not None


class ChatCalls:
    """Collects them from a reply's message, or from each delta of its stream."""

    def __init__(self, *, is_stream: bool) -> None:
        self._is_stream = is_stream
        self._calls: list[_Call] = []
        self._open_calls: dict[object, _Call] = {}
        self._texts: dict[str, list[str]] = {}
        self._fields: dict[str, Any] = {}

    @property
    def names(self) -> list[str]:
        return [call.name for call in self._calls]

    def add(self, message: dict[str, Any]) -> None:
        for call in message.get("tool_calls") or ():
            self.add_call(call)
        if message.get("function_call") and not message.get("tool_calls"):
            self.add_call({"function": message["function_call"]})
        for name in _REASONING_TEXTS:
            if message.get(name) and isinstance(message[name], str):
                self._texts.setdefault(name, []).append(message[name])
        for name in _REASONING_BLOCKS:
            for block in message.get(name) or (message.get(_LITELLM_FIELDS) or {}).get(name) or ():
                self._add_block(self._fields.setdefault(name, []), block)
        self._fields |= _signatures(message)

    def add_call(self, piece: dict[str, Any]) -> None:
        """Add a whole call, or a piece of a streamed one."""
        function = piece.get("function") or piece.get("custom") or piece
        name = str(function.get("name") or "")
        arguments = function.get("arguments", function.get("input"))
        if not isinstance(arguments, str):
            # TGI and llama.cpp have sent an object.
            arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)

        call = self._open_calls.get(piece.get("index")) if self._is_stream else None
        if call is None or call.is_ended_by(name, piece.get("id"), arguments):
            call = self._open_calls[piece.get("index")] = _Call()
            self._calls.append(call)
        call.id = call.id or piece.get("id")
        if name != call.name:
            call.name += name
        call.arguments.append(arguments)
        call.signatures |= _signatures(piece)

    def read(self, request: Request, *, cut_off: bool) -> list[ToolCall]:
        """Return the calls. With `cut_off`, the token limit may have ended the last one."""
        return [
            make_call(request, call.name, "".join(call.arguments), call.id, cut_off=cut_off and call is self._calls[-1])
            for call in self._calls
        ]

    def vendor_parts(self, content: object) -> list[dict[str, Any]]:
        """Return what goes back with the calls. `content`, unless None, takes the place of the message's text."""
        message = {name: "".join(pieces) for name, pieces in self._texts.items()} | self._fields
        if content is not None:
            message["content"] = content
        calls = [call.signatures for call in self._calls]
        return vendor_parts(CHAT_API, [{"message": message, "calls": calls}]) if message or any(calls) else []

    def _add_block(self, blocks: list[Any], block: Any) -> None:
        """A stream has a block's text in pieces and its signature last, and only the whole text fits the signature."""
        last = blocks[-1] if blocks and self._is_stream else {}
        text_field = _TEXT_OF_A_BLOCK.get(last.get("type", ""))
        is_same_block = text_field and all(last.get(key) == block.get(key) for key in ("type", "index"))
        if not text_field or not is_same_block or last.get("signature"):
            blocks.append(block)
            return
        text = (last.get(text_field) or "") + (block.get(text_field) or "")
        blocks[-1] = last | {key: value for key, value in block.items() if value} | {text_field: text}


def _signatures(message_or_call: dict[str, Any]) -> dict[str, Any]:
    """Return Gemini's thought signatures, where its own endpoint puts them and where LiteLLM does."""
    fields = {}
    if extra_content := message_or_call.get("extra_content"):
        fields["extra_content"] = extra_content
    litellm_fields = message_or_call.get(_LITELLM_FIELDS) or {}
    if signatures := {name: value for name, value in litellm_fields.items() if "signature" in name and value}:
        fields[_LITELLM_FIELDS] = signatures
    return fields
