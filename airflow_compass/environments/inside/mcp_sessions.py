"""One episode's sessions with MCP servers, through the official SDK."""

import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import httpx2
import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from airflow_compass.environments.inside.results import result_text
from airflow_compass.errors import InputError
from airflow_compass.redaction import looks_random, mask, redact

# The SDK puts a server in a session of its own, where it would outlive a `kill -9`. The guard's input closes then.
_GUARD = ["/bin/sh", "-c", 'read line; kill -s KILL -- "-$0" 2>/dev/null']


class McpSessions:
    """Blocking access to the SDK's clients. The caller keeps the time limits, by ending this process."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._clients: dict[str, Client] = {}
        self._secrets: list[str] = []

    def connect(self, name: str, server: dict[str, Any]) -> list[dict[str, Any]]:
        """Open a session with a server, given as the fields of its `McpServer`, and return all its tools."""
        variables = [*server["pass_env"], *filter(None, [server["api_key_env"]])]
        for variable in variables:
            if not os.environ.get(variable):
                raise InputError(f"needs the environment variable {variable}. Set it wherever the run executes.")
            self._secrets.append(os.environ[variable])
        try:
            self._clients[name] = client = self._open(server)
            return self._portal.call(_list_tools, client)
        except Exception as error:
            raise InputError(f"could not be used: {self._describe(error)}") from None

    def call(self, server: str, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Return the text of a tool's result, and whether it is an error."""
        try:
            result = self._portal.call(self._clients[server].call_tool, name, arguments)
        except Exception as error:
            cause = _cause(error)
            if isinstance(cause, MCPError) and _is_about_the_call(cause.code):
                return self._for_model(f"Error: {cause.message}"), True
            raise InputError(f"got no result from the MCP server {server}: {self._describe(error)}") from None
        return self._for_model(_text_of(result)), bool(result.is_error)

    def close(self) -> None:
        try:
            self._stack.close()
        except Exception as error:
            raise InputError(f"could not end an MCP session: {self._describe(error)}") from None

    def _open(self, server: dict[str, Any]) -> Client:
        # The newest protocol has no sessions, and only a session lets a server at a URL keep episodes apart.
        try:
            return self._enter(Client(_transport(server), mode="legacy"))
        except Exception as error:
            cause = _cause(error)
            refusals = (types.METHOD_NOT_FOUND, types.UNSUPPORTED_PROTOCOL_VERSION)
            if not isinstance(cause, MCPError) or cause.code not in refusals:
                raise
        return self._enter(Client(_transport(server)))

    def _enter(self, client: Client) -> Client:
        return self._stack.enter_context(self._portal.wrap_async_context_manager(client))

    def _for_model(self, text: str) -> str:
        return result_text(mask(text, filter(looks_random, self._secrets)))

    def _describe(self, error: BaseException) -> str:
        cause = _cause(error)
        return redact(": ".join(filter(None, (type(cause).__name__, str(cause)))), self._secrets)


@asynccontextmanager
async def _transport(server: dict[str, Any]) -> AsyncIterator[Any]:
    if server["url"]:
        variable = server["api_key_env"]
        headers = {"Authorization": f"Bearer {os.environ[variable].strip()}"} if variable else {}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=None) as http,
            streamable_http_client(server["url"], http_client=http) as streams,
        ):
            yield streams
        return

    program, *arguments = server["command"]
    variables = {"PYTHONHASHSEED": "0", **server["env"], **{name: os.environ[name] for name in server["pass_env"]}}
    parameters = StdioServerParameters(command=program, args=arguments, env=variables, cwd=server["cwd"])
    earlier = set(psutil.Process().children())
    assert sys.__stderr__
    with ExitStack() as guards:
        async with stdio_client(parameters, sys.__stderr__) as streams:
            for child in set(psutil.Process().children()) - earlier:
                guard = subprocess.Popen([*_GUARD, str(child.pid)], stdin=subprocess.PIPE, start_new_session=True)
                guards.enter_context(guard)
            yield streams


async def _list_tools(client: Client) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += [
            {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
            for tool in page.tools
        ]
        cursor = page.next_cursor
        if not cursor:
            # Their order enters the prompt, and a server need not keep one.
            return sorted(tools, key=lambda tool: tool["name"])


def _text_of(result: types.CallToolResult) -> str:
    texts = []
    for part in result.content:
        if isinstance(part, types.TextContent):
            texts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"{part.name}: {part.uri}")
        elif isinstance(part, types.EmbeddedResource) and isinstance(part.resource, types.TextResourceContents):
            texts.append(part.resource.text)
        else:
            raise InputError(
                f"returned content of the type {part.type}, and a model is shown only text. Leave the tool out, by "
                "listing the others in the server's tools."
            )
    if not texts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(texts)


def _is_about_the_call(code: int) -> bool:
    """Whether an error is the tool's own. JSON-RPC keeps a range of codes for faults of the server or the transport."""
    return code == types.INVALID_PARAMS or not -32768 <= code <= -32000


def _cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
