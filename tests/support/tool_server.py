"""An OpenAI-style server whose model is a Python function, and which holds a tool loop to OpenAI's rules."""

import json
import re
from dataclasses import dataclass

from tests.support.servers import Response, ScriptedServer, error

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass
class ScriptedCall:
    """A call that the model makes. Arguments that are a string are sent as they are, so they can be malformed."""

    name: str
    arguments: dict | str

    @property
    def arguments_text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


def call(name, /, **arguments):
    return ScriptedCall(name, arguments)


def results(body):
    """The contents of the tools' results in a request, in order."""
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


class ToolServer(ScriptedServer):
    """Answers each chat request with `model(body)`.

    The function returns a text, a call, a list of texts and calls, or a `Response`. It sees tools' names as OpenAI
    allows them, so `math.sqrt` as `math_sqrt`. `bodies` has every request so far.

    Example:
        with ToolServer(lambda body: "Done." if results(body) else call("refund", order_id="A1")) as server:
            spec = {"models": [server.model()], ...}
    """

    def __init__(self, model, port=0):
        super().__init__(lambda request: _respond(model, request.body), port=port)

    @property
    def bodies(self):
        return [request.body for request in self.calls]


def broken_chat_rule(body):
    """Return what OpenAI or vLLM would object to in a request's tools and history, or None."""
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if len(set(names)) < len(names):
        return "Two tools have one name."
    if "tool_choice" in body and not names:
        return "'tool_choice' is only allowed when 'tools' are specified."
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return "A message with the role 'tool' must answer a call in the message before it."
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            return "A message with 'tool_calls' must be followed by a result for each."
        for tool_call in message.get("tool_calls", ()):
            names.append(tool_call["function"]["name"])
            unanswered.append(tool_call["id"])
            try:
                json.loads(tool_call["function"]["arguments"])
            except ValueError as problem:
                return str(problem)
    if unanswered:
        return "A message with 'tool_calls' must be followed by a result for each."
    return next(
        (f"The name {name!r} does not match the pattern." for name in names if not TOOL_NAME.fullmatch(name)), None
    )


def _respond(model, body):
    if problem := broken_chat_rule(body):
        return error(400, problem)
    reply = model(body)
    if reply is None or isinstance(reply, Response):
        return reply
    parts = reply if isinstance(reply, list) else [reply]
    message = {"role": "assistant", "content": "".join(part for part in parts if isinstance(part, str)) or None}
    calls = [part for part in parts if isinstance(part, ScriptedCall)]
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{len(body['messages'])}_{position}",
                "type": "function",
                "function": {"name": scripted.name, "arguments": scripted.arguments_text},
            }
            for position, scripted in enumerate(calls)
        ]
    usage = {
        "prompt_tokens": len(json.dumps([body["messages"], body.get("tools")])) // 4,
        "completion_tokens": len(json.dumps(message)) // 4,
    }
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return Response({"model": body["model"], "choices": [choice], "usage": usage})
