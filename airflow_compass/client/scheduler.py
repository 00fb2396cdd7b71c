"""The scheduler that takes many episodes forward on one thread.

asyncio would not do. The scheduler must give way to a backend that blocks the main thread, run inside a notebook's
event loop, and let an exception from one of Airflow's signal handlers through.
"""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
Task = Coroutine[Any, Any, None]

_MAX_CALLS_AT_ONCE = 256
"""While this many calls are running, no new episode is started, unless `max_open` sets a bound."""


class Pending(Generic[Value]):
    """A value that is still to come. Any number of tasks can await it."""

    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting: list[Task] = []

    def __await__(self) -> Generator["Pending[Value]", Value, Value]:
        return (yield self)


class Scheduler:
    """Runs tasks until they await something. A task is started only when no other can go on.

    What other threads finish is an *arrival*, which waits in a queue until the scheduler's thread takes it in.

    Attributes:
        running_calls: The number of functions that `call` is running.
        expected_arrivals: The number of those, and of the futures that tasks wait for.
        on_arrival: Called after each arrival, on the thread that brings it.
    """

    def __init__(self, tasks: Iterable[Task], max_open: int | None = None) -> None:
        self.running_calls = self.expected_arrivals = 0
        self.on_arrival: Callable[[], None] | None = None
        self._unstarted, self._max_open = iter(tasks), max_open
        self._open: set[Task] = set()
        self._ready: deque[tuple[Task, Any]] = deque()
        self._arrivals: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def resolve(self, pending: Pending[Value], value: Value) -> None:
        """Hand a value to the tasks that await it. They go on at the next `resume`."""
        self._ready.extend((task, value) for task in pending.waiting)

    def resume(self) -> None:
        """Take each task that has what it awaited to its next await, or to its end."""
        while not self._arrivals.empty():
            self._arrivals.get()()
        while self._ready:
            self._step(*self._ready.popleft())

    def start_next(self) -> bool:
        """Start one more task. Returns False if there is none, or if it must wait for others to end."""
        is_full = len(self._open) >= self._max_open if self._max_open else self.running_calls >= _MAX_CALLS_AT_ONCE
        task = None if is_full else next(self._unstarted, None)
        if task is None:
            return False
        self._start(task)
        return True

    def post(self, task: Task) -> None:
        """Have a task started at the next `resume`. Any thread may call this."""
        self._arrive(partial(self._start, task))

    def wait_for_an_arrival(self, seconds: float) -> bool:
        """Block until there is an arrival, and take it in. Returns False if none comes in time."""
        try:
            take_in = self._arrivals.get(timeout=seconds)
        except queue.Empty:
            return False
        take_in()
        return True

    def start_no_more(self) -> None:
        self._unstarted = iter(())

    def close(self) -> None:
        """End the open tasks where they stand, so that each frees what it holds."""
        self.start_no_more()
        self._ready.clear()
        with contextlib.ExitStack() as stack:
            while self._open:
                stack.callback(self._open.pop().close)

    async def call(self, function: Callable[[], Value]) -> Value:
        """Run a function on a thread of its own, and return what it returns."""
        outcome: Future[Value] = Future()

        def work() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

        # A pool's threads are joined at exit, so a function that hangs would keep the process alive.
        threading.Thread(target=work, name="compass-call", daemon=True).start()
        self.running_calls += 1
        try:
            return await self.wait(outcome)
        finally:
            self.running_calls -= 1

    async def wait(self, future: Future[Value]) -> Value:
        """Return the result of a future that another thread completes."""
        pending: Pending[None] = Pending()
        future.add_done_callback(lambda _: self._arrive(partial(self.resolve, pending, None)))
        self.expected_arrivals += 1
        try:
            await pending
        finally:
            self.expected_arrivals -= 1
        return future.result()

    def _arrive(self, take_in: Callable[[], None]) -> None:
        self._arrivals.put(take_in)
        if on_arrival := self.on_arrival:
            on_arrival()

    def _start(self, task: Task) -> None:
        self._open.add(task)
        self._step(task, None)

    def _step(self, task: Task, value: Any) -> None:
        # A task that `close` has ended may still be named by an arrival.
        if task not in self._open:
            return
        try:
            awaited = task.send(value)
        except BaseException as ending:
            self._open.remove(task)
            if isinstance(ending, StopIteration):
                return
            raise
        if not isinstance(awaited, Pending):
            raise TypeError("An episode can await only client.ask() and client.call(). Wrap other work in the latter.")
        awaited.waiting.append(task)
