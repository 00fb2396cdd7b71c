"""Noticing that a server drops a request's tools, as it does if the model's chat template has no place for them.

The model then answers in words, which would score as if it had chosen not to call. Only the count of tokens betrays it.
"""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace

from airflow_compass.backends.api.errors import ApiError, ErrorKind
from airflow_compass.backends.prompts import as_messages
from airflow_compass.backends.tokens import usual_tokens
from airflow_compass.records import Decoding, Preamble, Reply, Request, Tool

_FEWEST_TOKENS_AROUND_A_MESSAGE = 3
_USUAL_TOKENS_AROUND_A_MESSAGE = 8
_SECONDS_TO_WAIT_FOR_A_CALL = 2.0
_MOST_TESTS = 3
# A tokenizer makes 100 to 200 tokens of this. A gateway that guesses from words or characters makes 67 at most.
_TEXT_PADDING = "q7z3" * 50
_TOOL_PADDING = Tool(name="padding", description="q7 z3 " * 160, parameters={"type": "object", "properties": {}})
_TOKENS_OF_THE_TEXT_ALONE = range(80, 300)
_DROPPED = (
    "The server drops the tools, so the model never sees them: a longer list of tools adds nothing to its count of "
    "the prompt's tokens. Give it a chat template with tools (at vLLM, --chat-template), or have the gateway pass them "
    "on. If only the count is wrong, set options: {check_tools: false}."
)


class ToolsCheck:
    """Finds out whether one model's server shows it the tools. Any call proves that, and most counts of tokens do."""

    def __init__(self) -> None:
        self._tests_left = _MOST_TESTS
        self._is_dropping = False
        self.start_session()

    def start_session(self) -> None:
        """Get ready for another event loop."""
        self._lock = asyncio.Lock()
        self._has_called = asyncio.Event()

    async def confirm(self, request: Request, reply: Reply, ask: Callable[[Request], Awaitable[Reply]]) -> None:
        """Raise a fatal `ApiError` if the server drops tools. In doubt, `ask` sends one short request to find out."""
        if reply.tool_calls:
            self._tests_left = 0
            self._has_called.set()
            return
        if request.tool_choice == "none":
            # Servers may then leave the tools out on purpose.
            return
        if self._lock.locked() or (self._tests_left and _may_lack_tools(request, reply)):
            async with self._lock:
                if self._tests_left:
                    # A call in another reply settles it at no cost.
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._has_called.wait(), _SECONDS_TO_WAIT_FOR_A_CALL)
                if self._tests_left:
                    await self._test(request, reply, ask)
        if self._is_dropping:
            raise ApiError(ErrorKind.FATAL, _DROPPED)

    async def _test(self, request: Request, reply: Reply, ask: Callable[[Request], Awaitable[Reply]]) -> None:
        """Ask again with a longer text and a further tool, and see which of them the server counts."""
        self._tests_left -= 1
        first, *others = as_messages(request)
        messages = [first | {"content": f"{_TEXT_PADDING}\n{first['content']}"}, *others]
        tools = [_TOOL_PADDING, *request.tools]
        try:
            padded = await ask(
                replace(request, preamble=Preamble(), question=messages, tools=tools, decoding=Decoding(max_tokens=16))
            )
        except ApiError:
            return
        self._tests_left = 0
        growth = (padded.counted_prompt_tokens or 0) - (reply.counted_prompt_tokens or 0)
        self._is_dropping = growth in _TOKENS_OF_THE_TEXT_ALONE and not self._has_called.is_set()


def _may_lack_tools(request: Request, reply: Reply) -> bool:
    """Whether the count of tokens is enough for the messages in a chat template, but not for half of the tools too."""
    tokens = reply.counted_prompt_tokens or 0
    texts = [message["content"] for message in as_messages(request)]
    # The template opens the reply too.
    fewest = sum(len(text.split()) for text in texts) + _FEWEST_TOKENS_AROUND_A_MESSAGE * (len(texts) + 1)
    usual = sum(usual_tokens(text) + _USUAL_TOKENS_AROUND_A_MESSAGE for text in texts)
    return fewest <= tokens < usual + usual_tokens(json.dumps(request.tools, ensure_ascii=False)) // 2
