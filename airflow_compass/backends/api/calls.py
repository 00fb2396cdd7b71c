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

Job = TypeVar("Job")
Result = TypeVar("Result")

_LONGEST_PAUSE_SECONDS = 0.1


class Calls(Generic[Job, Result]):
    """The loop hands over all that ended in one of its rounds, and pauses until the caller has dealt with them.

    Two busy threads would pass the interpreter's lock to and fro at each system call, which takes half as long again.
    """

    def __init__(self, loop: BackgroundLoop, call: Callable[[Job], Coroutine[Any, Any, Result]]) -> None:
        self._loop, self._call = loop, call
        self._handed: queue.SimpleQueue[list[tuple[Job, asyncio.Task[Result]]]] = queue.SimpleQueue()
        self._caller_waits = threading.Event()
        # The caller's.
        self._unstarted: list[Job] = []
        self._taken: deque[tuple[Job, asyncio.Task[Result]]] = deque()
        # The loop's.
        self._running: set[asyncio.Task[Result]] = set()
        self._ended: list[tuple[Job, asyncio.Task[Result]]] = []

    def start(self, job: Job) -> None:
        """It starts when the caller next has to wait."""
        self._unstarted.append(job)

    def next_ended(self, timeout: float) -> tuple[Job, Result] | None:
        if not self._taken:
            if self._unstarted:
                self._loop.soon(partial(self._start_all, self._unstarted))
                self._unstarted = []
            self._caller_waits.set()
            with contextlib.suppress(queue.Empty):
                self._taken.extend(self._handed.get(timeout=timeout))
        if not self._taken:
            return None
        job, task = self._taken.popleft()
        return job, task.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Abandon what is still running."""
        self._loop.soon(self._cancel_all)
        self._caller_waits.set()

    def _start_all(self, jobs: list[Job]) -> None:
        for job in jobs:
            task = asyncio.create_task(self._call(job))
            self._running.add(task)
            task.add_done_callback(partial(self._note_end, job))

    def _note_end(self, job: Job, task: "asyncio.Task[Result]") -> None:
        if task in self._running:
            self._running.remove(task)
            if not self._ended:
                task.get_loop().call_soon(self._hand_over)
            self._ended.append((job, task))

    def _hand_over(self) -> None:
        ended, self._ended = self._ended, []
        self._caller_waits.clear()
        self._handed.put(ended)
        # Bounded, since a slow caller must not let the open calls run out of time.
        self._caller_waits.wait(_LONGEST_PAUSE_SECONDS)

    def _cancel_all(self) -> None:
        while self._running:
            self._running.pop().cancel()
