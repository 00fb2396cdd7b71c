"""The process of one episode: it holds the user's instance and the sessions with MCP servers."""

import inspect
import json
import random
import signal
import sys
from collections.abc import Callable
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from airflow_compass.environments.inside.loading import UserClass
from airflow_compass.environments.inside.results import error_text, invalid_values, result_text
from airflow_compass.errors import CompassError, InputError, describe_user_error
from airflow_compass.user_code import Worker, describe_bad_score, read_scores

if TYPE_CHECKING:
    from airflow_compass.environments.inside.mcp_sessions import McpSessions


class EpisodeWorker(Worker):
    """Answers the requests of one episode. Only plain values go back, so the caller runs none of the user's code."""

    def __init__(self, connection: Connection, load: Callable[[], UserClass | None]) -> None:
        super().__init__(connection)
        self._load = load
        self._class: UserClass | None = None
        self._instance: Any = None
        self._sessions: McpSessions | None = None

    def run(self, seconds_to_close: float) -> None:
        """Serve the episode. If it is given up half way, clean up all the same."""
        self.serve()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds_to_close)
        self.close()

    def load(self) -> None:
        self._class = self._load()

    def connect(self, name: str, server: dict[str, Any]) -> list[dict[str, Any]]:
        """Open a session with an MCP server, and return its tools."""
        from airflow_compass.environments.inside.mcp_sessions import McpSessions

        self._sessions = self._sessions or McpSessions()
        return self._sessions.connect(name, server)

    def start(self, row: dict[str, Any], seed: int) -> None:
        seed_generators(seed)
        if self._class:
            self._instance = self._run(self._class.make, row)

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Run a method of the class. Return the text for the model, and whether that is an error."""
        assert self._class
        try:
            keywords = self._class.signatures[name].read(json.dumps(arguments))
        except ValidationError as error:
            return result_text(f"Error: the arguments of {name} are not valid. {invalid_values(error)}"), True
        except Exception as error:
            return self._error_result(error)
        try:
            # A generator does its work while it becomes text.
            return result_text(self._awaited(getattr(self._instance, name)(**keywords))), False
        except CompassError as error:
            raise InputError(f"failed: {error}") from None
        except Exception as error:
            if not isinstance(error, MemoryError):
                return self._error_result(error)
            raise InputError("ran out of memory.") from None
        except BaseException as error:
            raise InputError(f"raised {describe_user_error(error)}") from None

    def call_server(self, server: str, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Like `call`, for a tool of an MCP server."""
        assert self._sessions
        return self._sessions.call(server, name, arguments)

    def score(self, messages: list[dict[str, Any]]) -> dict[str, bool | float]:
        result = self._run(self._instance.score, messages)
        if values := read_scores(result):
            return values
        raise InputError(describe_bad_score(result))

    def close(self) -> None:
        instance, self._instance = self._instance, None
        sessions, self._sessions = self._sessions, None
        try:
            # A tool of that name closes something else, such as a ticket.
            if self._class and callable(getattr(instance, "close", None)) and "close" not in self._class.signatures:
                self._run(instance.close)
        finally:
            if sessions:
                sessions.close()

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._awaited(function(*arguments))
        except BaseException as error:
            # pytest.fail and sys.exit raise no Exception.
            raise InputError(f"raised {describe_user_error(error)}") from None

    def _awaited(self, result: Any) -> Any:
        return self._event_loop.run_until_complete(result) if inspect.isawaitable(result) else result

    @cached_property
    def _event_loop(self) -> Any:
        """One for the whole episode, so that a client which one tool has opened works in the next."""
        import asyncio

        return asyncio.new_event_loop()

    def _error_result(self, error: Exception) -> tuple[str, bool]:
        assert self._class
        return error_text(error, filter(None, (self._class.folder, str(Path.cwd())))), True


def seed_generators(seed: int) -> None:
    """Seed the global generators of `random` and NumPy, so that a replay draws the same numbers."""
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)
