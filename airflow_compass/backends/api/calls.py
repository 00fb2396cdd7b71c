"""Many calls at once on a background loop, whose thread takes turns with the caller's."""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Generic, Self, TypeVar

from airflow_compass.backends.api.loop import BackgroundLoop

Argument = TypeVar("Argument")
Result = TypeVar("Result")

_LONGEST_PAUSE_SECONDS = 0.1


class ConcurrentCalls(Generic[Argument, Result]):
    """Calls one coroutine function with many arguments, and gives the results to a synchronous caller as they come.

    The loop delivers all calls that finished in one of its rounds, and pauses until the caller has dealt with them.
    Two busy threads would pass the interpreter's lock to and fro at each system call, which takes half as long again.
    """

    def __init__(self, loop: BackgroundLoop, function: Callable[[Argument], Coroutine[Any, Any, Result]]) -> None:
        self._loop = loop
        self._function = function
        self._deliveries: queue.SimpleQueue[list[tuple[Argument, asyncio.Task[Result]]]] = queue.SimpleQueue()
        self._caller_is_waiting = threading.Event()
        # Only the caller's thread uses these two.
        self._unstarted: list[Argument] = []
        self._delivered: deque[tuple[Argument, asyncio.Task[Result]]] = deque()
        # Only the loop's thread uses these two.
        self._running: set[asyncio.Task[Result]] = set()
        self._undelivered: list[tuple[Argument, asyncio.Task[Result]]] = []

    def start(self, argument: Argument) -> None:
        """Queue a call. It starts when the caller next has to wait."""
        self._unstarted.append(argument)

    def next_ended(self, timeout: float) -> tuple[Argument, Result] | None:
        """Return the argument and the result of a call that has ended, or None if none ends in time."""
        if not self._delivered:
            if self._unstarted:
                self._loop.call_soon(partial(self._start_all, self._unstarted))
                self._unstarted = []
            self._caller_is_waiting.set()
            with contextlib.suppress(queue.Empty):
                self._delivered.extend(self._deliveries.get(timeout=timeout))
        if not self._delivered:
            return None
        argument, task = self._delivered.popleft()
        return argument, task.result()

    def wake(self) -> None:
        """End the wait of `next_ended`, or its next one. Any thread may call this."""
        self._deliveries.put([])

    def has_ended_call(self) -> bool:
        """Whether `next_ended` has a result ready."""
        while not self._deliveries.empty():
            self._delivered.extend(self._deliveries.get())
        return bool(self._delivered)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Cancel the calls that are still running."""
        self._loop.call_soon(self._cancel_all)
        self._caller_is_waiting.set()

    def _start_all(self, arguments: list[Argument]) -> None:
        for argument in arguments:
            task = asyncio.create_task(self._function(argument))
            self._running.add(task)
            task.add_done_callback(partial(self._on_finished, argument))

    def _on_finished(self, argument: Argument, task: "asyncio.Task[Result]") -> None:
        if task in self._running:
            self._running.remove(task)
            if not self._undelivered:
                task.get_loop().call_soon(self._deliver)
            self._undelivered.append((argument, task))

    def _deliver(self) -> None:
        finished, self._undelivered = self._undelivered, []
        self._caller_is_waiting.clear()
        self._deliveries.put(finished)
        # The pause is bounded, since a slow caller must not let the open calls run out of time.
        self._caller_is_waiting.wait(_LONGEST_PAUSE_SECONDS)

    def _cancel_all(self) -> None:
        while self._running:
            self._running.pop().cancel()
