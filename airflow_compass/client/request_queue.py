"""The requests for which episodes wait."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from airflow_compass.activity import activity
from airflow_compass.backends.request_feed import RequestFeed
from airflow_compass.client.scheduler import Pending, Scheduler, Task
from airflow_compass.records import Reply, Request

_SECONDS_BETWEEN_BEATS = 0.2
_GATHERING_SECONDS = 0.1


@dataclass(frozen=True)
class Pacing:
    """How to run episodes that take many steps and are costly to start.

    A pause drops none of them, and none is started once the model has failed.

    Attributes:
        max_open: The most that are under way at once.
        last_wave_from: Once this many have started, the rest start without waiting for a free slot. Or else the last
            few would take all their steps alone.
        least_stall_timeout: The `stall_timeout` of other models that they wait for.
    """

    max_open: int
    last_wave_from: int
    least_stall_timeout: float = 0


class RequestQueue(RequestFeed):
    """Hands the episodes' requests to a backend, and starts an episode only when none is left to hand over.

    Args:
        tasks: The episodes.
        should_pause: While it is true, no episode is started.
        may_send: While it is false, the backend gets no request.
        pacing: Only for episodes in an environment.
    """

    def __init__(
        self,
        tasks: Iterable[Task],
        should_pause: Callable[[], bool],
        may_send: Callable[[], bool],
        pacing: Pacing | None = None,
    ) -> None:
        self.scheduler = Scheduler(tasks, pacing.max_open if pacing else None)
        self.should_pause, self.pacing = should_pause, pacing
        self._started = 0
        self._may_send = may_send
        self._awaited: dict[Hashable, Pending[Reply]] = {}
        self._unsent: deque[tuple[Hashable, Request]] = deque()

    # For the client

    def add(self, identity: Hashable, request: Request) -> Pending[Reply]:
        """Queue a request, unless an equal one is waiting already, and return its reply to come."""
        if identity not in self._awaited:
            self._awaited[identity] = Pending()
            self._unsent.append((identity, request))
        return self._awaited[identity]

    def resolve(self, identity: Hashable, reply: Reply) -> None:
        self.scheduler.resolve(self._awaited.pop(identity), reply)

    def resolve_unsent(self, reply: Reply) -> None:
        """Give the same reply to each request that the backend has not taken."""
        while self._unsent:
            identity, _ = self._unsent.popleft()
            self.resolve(identity, reply)

    def resolve_all(self, reply: Reply) -> None:
        """Give the same reply to each request, sent or not."""
        awaited, self._awaited = self._awaited, {}
        self._unsent.clear()
        for pending in awaited.values():
            self.scheduler.resolve(pending, reply)

    def close(self) -> None:
        """Drop the episodes and their requests."""
        self._unsent.clear()
        self._awaited.clear()
        self.scheduler.close()

    def wait_for_a_request(self) -> bool:
        """Take episodes forward until one has a request to send. Returns False once none can go on."""
        while not self._has_request():
            if not self.scheduler.expected_arrivals:
                return False
            if self.scheduler.wait_for_an_arrival(_SECONDS_BETWEEN_BEATS):
                activity.beat()
        return True

    def gather(self) -> None:
        """Give quick tools a moment to finish, so that a local engine does not start on a batch of one."""
        deadline = time.monotonic() + _GATHERING_SECONDS
        while self.scheduler.running_calls and (seconds_left := deadline - time.monotonic()) > 0:
            self.scheduler.wait_for_an_arrival(seconds_left)
            self.scheduler.resume()

    # For the backend

    def __next__(self) -> Request:
        # Episodes under way come before new ones, so a next turn is sent while the server still has its history cached.
        if self._may_send() and self._has_request():
            _, request = self._unsent.popleft()
            return request
        raise StopIteration

    @property
    def expects_more(self) -> bool:
        return self.scheduler.expected_arrivals > 0 and self._may_send()

    def advance(self) -> None:
        self.scheduler.resume()
        # A tool has a time limit of its own, so waiting for one is no stall.
        if self.scheduler.running_calls:
            activity.beat()

    @contextlib.contextmanager
    def waking(self, wake: Callable[[], None]) -> Iterator[None]:
        self.scheduler.on_arrival = wake
        try:
            yield
        finally:
            self.scheduler.on_arrival = None

    def _has_request(self) -> bool:
        self.advance()
        while self._wants_an_episode() and self.scheduler.start_next():
            self._started += 1
            activity.beat()
            self.scheduler.resume()
        return bool(self._unsent)

    def _wants_an_episode(self) -> bool:
        is_last_wave = self.pacing is not None and self._started >= self.pacing.last_wave_from
        return (is_last_wave or not self._unsent) and not self.should_pause()
