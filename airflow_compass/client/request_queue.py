"""The requests for which episodes wait."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator

from airflow_compass.activity import activity
from airflow_compass.backends.request_feed import RequestFeed
from airflow_compass.client.scheduler import Pending, Scheduler
from airflow_compass.records import Reply, Request

_SECONDS_BETWEEN_BEATS = 0.2
_GATHERING_SECONDS = 0.1


class RequestQueue(RequestFeed):
    """Hands the episodes' requests to a backend, and starts an episode only when none is left to hand over.

    Args:
        scheduler: It runs the episodes.
        should_pause: While it is true, no episode is started.
        may_send: While it is false, the backend gets no request.
    """

    def __init__(self, scheduler: Scheduler, should_pause: Callable[[], bool], may_send: Callable[[], bool]) -> None:
        self.scheduler, self.should_pause = scheduler, should_pause
        self._may_send = may_send
        self._awaited: dict[Hashable, Pending[Reply]] = {}
        self._unsent: deque[Request] = deque()

    # For the client

    def add(self, identity: Hashable, request: Request) -> Pending[Reply]:
        """Queue a request, unless an equal one is waiting already, and return its reply to come."""
        if identity not in self._awaited:
            self._awaited[identity] = Pending()
            self._unsent.append(request)
        return self._awaited[identity]

    def resolve(self, identity: Hashable, reply: Reply) -> None:
        self.scheduler.resolve(self._awaited.pop(identity), reply)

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
            return self._unsent.popleft()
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
        while not self._unsent and not self.should_pause() and self.scheduler.start_next():
            activity.beat()
            self.scheduler.resume()
        return bool(self._unsent)
