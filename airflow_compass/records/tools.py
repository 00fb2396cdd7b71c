"""The tools that a model is offered, and its calls of them."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class Tool(TypedDict):
    """A function that a model may call: what OpenAI's shape has under `function`."""

    name: str
    description: NotRequired[str]
    parameters: dict[str, Any]
    """The JSON Schema of its arguments. The order of its keys is that of the prompt."""
    strict: NotRequired[bool]


class ToolCall(TypedDict):
    """A model's call of one tool."""

    id: str
    """The server's, or else one from `Request.call_id`. The message with the result repeats it."""
    name: str
    """As the request's `tools` spell it, or as the model wrote it if it is none of them. Empty if it is unreadable."""
    arguments: dict[str, Any]
    malformed: NotRequired[str]
    """What the model wrote, where that is no name with an object of arguments. `arguments` is then empty."""
