"""The scheduler that takes many episodes forward on one thread.

asyncio would not do. The scheduler must give way to a backend that blocks the main thread, run inside a notebook's
event loop, and let an exception from one of Airflow's signal handlers through.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
Task = Coroutine[Any, Any, None]

_MAX_CALLS_AT_ONCE = 256
"""While this many calls are running, no new episode is started."""


class Pending(Generic[Value]):
    """A value that is still to come. Any number of tasks can await it."""

    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting: list[Task] = []

    def __await__(self) -> Generator["Pending[Value]", Value, Value]:
        return (yield self)


class Scheduler:
    """Runs tasks until they await something. A task is started only when no other can go on."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._unstarted = iter(tasks)
        self._ready: deque[tuple[Task, Any]] = deque()
        self._ended_calls: queue.SimpleQueue[tuple[Pending[Future[Any]], Future[Any]]] = queue.SimpleQueue()
        self._running_calls = 0

    def resolve(self, pending: Pending[Value], value: Value) -> None:
        """Hand a value to the tasks that await it. They go on at the next `resume`."""
        self._ready.extend((task, value) for task in pending.waiting)

    def resume(self) -> None:
        """Take each task that has what it awaited to its next await, or to its end."""
        while not self._ended_calls.empty():
            self.wait_for_a_call()
        while self._ready:
            self._step(*self._ready.popleft())

    def start_next(self) -> bool:
        """Start one more task. Returns False if there is none, or if it must wait for calls to end."""
        if self._running_calls >= _MAX_CALLS_AT_ONCE:
            return False
        task = next(self._unstarted, None)
        if task is None:
            return False
        self._step(task, None)
        return True

    def wait_for_a_call(self) -> bool:
        """Block until a call ends. Returns False at once if none is running."""
        if not self._running_calls:
            return False
        self.resolve(*self._ended_calls.get())
        self._running_calls -= 1
        return True

    async def call(self, function: Callable[[], Value]) -> Value:
        """Run a function on a thread of its own, and return what it returns."""
        pending: Pending[Future[Value]] = Pending()

        def work() -> None:
            outcome: Future[Value] = Future()
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)
            self._ended_calls.put((pending, outcome))

        # A pool's threads are joined at exit, so a function that hangs would keep the process alive.
        threading.Thread(target=work, name="compass-call", daemon=True).start()
        self._running_calls += 1
        return (await pending).result()

    def _step(self, task: Task, value: Any) -> None:
        try:
            awaited = task.send(value)
        except StopIteration:
            return
        if not isinstance(awaited, Pending):
            raise TypeError("An episode can await only client.ask() and client.call(). Wrap other work in the latter.")
        awaited.waiting.append(task)
