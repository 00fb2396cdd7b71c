"""The messages of one episode, as they pass between Inspect and our models."""

from collections.abc import Sequence
from typing import Any, cast

from airflow_compass.records import Message, Reply

# APIs refuse an empty message. In a task with a simulated user, one side's reply is the other's question.
_EMPTY_MESSAGE = Reply().as_message()["content"]


class Transcript:
    """Keeps an episode's replies, and from them what Inspect's messages have no place for.

    Attributes:
        messages: All that the evaluated model has read and written. Where its history starts anew or is rewritten,
            the messages that differ follow the earlier ones.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._replies: list[Reply] = []
        self._history: list[Message] = []

    def for_inspect(self, reply: Reply) -> dict[str, Any]:
        """Keep a reply, and return it as Inspect's process takes it."""
        self._replies.append(reply)
        fields = {"reasoning", "refused", "tool_calls", "prompt_tokens", "reply_tokens", "reasoning_tokens"}
        return {name: getattr(reply, name) for name in fields} | {
            "number": len(self._replies) - 1,
            "text": reply.text or reply.refusal or "",
            "stop_reason": _stop_reason(reply),
        }

    def from_inspect(self, messages: Sequence[dict[str, Any]]) -> list[Message]:
        """Return Inspect's messages, with the malformed calls and the vendor's parts that their replies had."""
        return [self._restore(dict(message)) for message in messages]

    def add_history(self, history: Sequence[Message]) -> None:
        """Add what is new in the evaluated model's history."""
        self.messages += history[self._shared_length(history) :]
        self._history = list(history)

    def add_ending(self, final: Sequence[Message]) -> bool:
        """Add what follows the model's last reply in a sample's final messages. False if they are another's view."""
        goes_on = self._shared_length(final) == len(self._history)
        if goes_on:
            self.add_history(final)
        return goes_on

    def _shared_length(self, history: Sequence[Message]) -> int:
        pairs = list(zip(self._history, history, strict=False))
        return next((position for position, (old, new) in enumerate(pairs) if old != new), len(pairs))

    def _restore(self, message: dict[str, Any]) -> Message:
        number = message.pop("reply", None)
        calls = message.get("tool_calls")
        if calls and number is not None:
            reply = self._replies[number]
            written = [
                {"id": call["id"], "name": call["name"], "arguments": call["arguments"]} for call in reply.tool_calls
            ]
            # A solver may have edited the calls.
            if calls == written:
                message["tool_calls"] = reply.tool_calls
                if reply.vendor_parts:
                    message["vendor_parts"] = reply.vendor_parts
        if not calls and message["role"] in ("user", "assistant") and not message["content"].strip():
            message["content"] = _EMPTY_MESSAGE
        return cast(Message, message)


def _stop_reason(reply: Reply) -> str:
    if reply.too_long:
        return "model_length"
    if reply.refused:
        return "content_filter"
    if reply.cut_off:
        return "max_tokens"
    return "tool_calls" if reply.tool_calls else "stop"
