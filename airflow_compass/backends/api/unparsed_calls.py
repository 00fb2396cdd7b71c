"""Replies that tried to call a tool, and that would pass for ones which chose not to."""

import re

from airflow_compass.backends.api.endings import is_failed_call, is_tool_call
from airflow_compass.backends.api.errors import UnscorableError
from airflow_compass.backends.reply_markers import any_of
from airflow_compass.backends.tool_calls import unreadable_call, with_unique_ids
from airflow_compass.records import Reply, Request


def with_withheld_call(request: Request, reply: Reply) -> Reply:
    """Add a malformed call if the finish reason tells of one that the server has not passed on."""
    reason = reply.finish_reason
    is_withheld = is_failed_call(reason) or (is_tool_call(reason) and not reply.tool_calls)
    if not is_withheld or any("malformed" in call for call in reply.tool_calls):
        return reply
    calls = with_unique_ids(request, [*reply.tool_calls, unreadable_call(f"({reason})")])
    return reply.model_copy(update={"tool_calls": calls})


def refuse_bare_call(request: Request, reply: Reply) -> None:
    """Raise if the text is a call without markers. Only the user knows whether the parser or the model is at fault."""
    if not reply.tool_calls and _looks_like_bare_call(reply.text, request):
        raise UnscorableError(
            f"The reply's text looks like a tool call ({reply.text[:80]!r}). Turn on the server's parser for this "
            "model's calls, or set options: {bare_calls: true} to read JSON and Python's syntax here. "
            "If the parser is right and the model is at fault, set options: {bare_calls: false}."
        )


def _looks_like_bare_call(answer: str, request: Request) -> bool:
    """Return whether an answer calls one of the request's tools without the markers that would tell it from text."""
    names = [tool["name"] for tool in request.tools if tool["name"] in answer]
    if not names:
        return False
    name = f"(?:{any_of(names)})"
    patterns = (
        rf'\A[\s\[]*\{{\s*(?:"type":\s*"function",\s*)?"(?:tool_)?name":\s*"{name}",\s*"(?:parameters|arguments)"',
        rf'\A[\s\[]*\{{\s*"arguments":.*"name":\s*"{name}"',
        rf"\A\s*\[\s*{name}\(",
        # The rest have lost their special tokens: Mistral's, Gemma's, gpt-oss's and Kimi's.
        rf'\A\s*{name}\{{["}}]',
        rf"call:{name}\{{",
        rf"to=functions\.{name}",
        rf"functions\.{name}:\d",
    )
    return any(re.search(pattern, answer, re.DOTALL) for pattern in patterns)
