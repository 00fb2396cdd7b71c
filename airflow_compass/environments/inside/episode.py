"""The process of one episode: it holds the user's instance and the sessions with MCP servers."""

import asyncio
import contextlib
import gc
import inspect
import io
import json
import os
import random
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from airflow_compass.environments.inside.blame import shows_a_broken_environment
from airflow_compass.environments.inside.loading import UserClass
from airflow_compass.environments.inside.results import error_text, invalid_values, result_text
from airflow_compass.errors import InputError, describe_user_error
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
        self._folder: tempfile.TemporaryDirectory[str] | None = None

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
        # Otherwise episodes that write a file under a relative name would overwrite each other's.
        self._folder = tempfile.TemporaryDirectory(prefix="compass-episode-", ignore_cleanup_errors=True)
        os.chdir(self._folder.name)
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
            return self._error_result(error, arguments)
        try:
            result = self._awaited(getattr(self._instance, name)(**keywords))
            if isinstance(result, Iterator):
                result = list(result)
        except BaseException as error:
            return self._error_result(error, arguments)
        try:
            return result_text(result), False
        except Exception as error:
            raise InputError(
                f"returned what has no form as text ({error}). Return a text, or a value that JSON can hold."
            ) from None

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
            del instance
            _finalize_objects()
            if sessions:
                sessions.close()
            if self._folder:
                self._folder.cleanup()

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._awaited(function(*arguments))
        except BaseException as error:
            # pytest.fail and sys.exit raise no Exception.
            raise InputError(_describe_failure(error)) from None

    def _awaited(self, result: Any) -> Any:
        return self._event_loop.run_until_complete(result) if inspect.isawaitable(result) else result

    @cached_property
    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """One for the whole episode, so that a client which one tool has opened works in the next."""
        return asyncio.new_event_loop()

    def _error_result(self, error: BaseException, arguments: dict[str, Any]) -> tuple[str, bool]:
        assert self._class
        arguments_text = json.dumps(arguments, ensure_ascii=False)
        if not isinstance(error, Exception) or shows_a_broken_environment(error, arguments_text, self._instance):
            raise InputError(_describe_failure(error)) from None
        return error_text(error, filter(None, (self._class.folder, str(Path.cwd())))), True


def _describe_failure(error: BaseException) -> str:
    text = f"raised {describe_user_error(error)}"
    if isinstance(error, FileNotFoundError) and not str(error.filename or "/").startswith("/"):
        text += ". Each episode starts in an empty folder, so find your own files by Path(__file__).parent."
    return text


def _finalize_objects() -> None:
    """Remove temporary folders and flush files, which a fork does not do as it ends."""
    gc.collect()
    for file in gc.get_objects():
        if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                file.flush()


def seed_generators(seed: int) -> None:
    """Seed the global generators of `random` and NumPy, so that a replay draws the same numbers."""
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
