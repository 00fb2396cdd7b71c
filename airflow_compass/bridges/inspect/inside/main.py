"""Reads requests from the socket, and answers each when it can."""

import asyncio
import functools
import json
import os
import socket
import sys
import traceback
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from .refusal import RefusalError

# The bridge uses Inspect's internal interfaces, so it accepts one series of releases, from a patch release on.
_SERIES, _OLDEST_PATCH = "0.3.", 298
_LONGEST_LINE_BYTES = 2**30


def main() -> None:
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[-1]))))


async def _serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=_LONGEST_LINE_BYTES)

    async def answer(request: dict[str, Any]) -> None:
        request_id = request.pop("id", None)
        try:
            response = await getattr(_session(), request.pop("action"))(**request)
        except RefusalError as refusal:
            response = {"refusal": str(refusal)}
        except Exception as error:
            traceback.print_exc()
            response = {"error": f"{type(error).__name__}: {error}", "network": isinstance(error, ConnectionError)}
        if request_id is not None:
            writer.write(json.dumps({**response, "id": request_id}, default=str).encode() + b"\n")

    async with asyncio.TaskGroup() as answers:
        while line := await reader.readline():
            answers.create_task(answer(json.loads(line)))
        await _session().close()
        # Inspect's run would go on to total its scores and write its log.
        os._exit(0)


@functools.cache
def _session() -> Any:
    """Import Inspect, if it is a version that the bridge supports."""
    try:
        installed = version("inspect-ai")
    except PackageNotFoundError:
        installed = "none"
    patch = installed.removeprefix(_SERIES).partition(".")[0]
    if not (installed.startswith(_SERIES) and patch.isdigit() and int(patch) >= _OLDEST_PATCH):
        raise RefusalError(
            f"the bridge needs inspect-ai {_SERIES}x, from {_SERIES}{_OLDEST_PATCH} on, "
            f"but {sys.executable} has {installed}."
        )
    from .session import Session

    return Session()
