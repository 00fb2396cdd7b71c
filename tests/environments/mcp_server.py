"""An MCP server written with the SDK. It speaks over stdio, or over HTTP on the socket that its argument numbers."""

import os
import re
import socket
import sys
from collections import Counter
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response


class PagedServer(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = await self.list_tools()
        start = int(params.cursor) if params and params.cursor else 0
        more = start + 2 < len(tools)
        return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=str(start + 2) if more else None)


server = PagedServer("notes", log_level="ERROR")
counts = Counter()


@server.tool()
def count(context: Context, step: int = 1) -> int:
    """Count up."""
    request = context.request_context.request
    session = request.headers["mcp-session-id"] if request else None
    counts[session] += step
    return counts[session]


@server.tool()
def refuse() -> str:
    raise ToolError(f"not with {os.environ.get('NOTES_KEY')} or {os.environ.get('OTHER_KEY')}")


@server.tool()
def table() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"rows": 2})


@server.tool()
def picture() -> Image:
    return Image(data=b"png", format="png")


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def hang(file: str) -> str:
    Path(file).write_text(str(os.getpid()))
    return str(re.match("(a+)+$", "a" * 99 + "b"))


def with_key(app):
    async def checked(scope, receive, send):
        expected = (b"authorization", f"Bearer {os.environ['NOTES_KEY']}".encode())
        is_refused = scope["type"] == "http" and expected not in scope["headers"]
        await (Response(status_code=401) if is_refused else app)(scope, receive, send)

    return checked


if sys.argv[1:]:
    config = uvicorn.Config(with_key(server.streamable_http_app()), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
