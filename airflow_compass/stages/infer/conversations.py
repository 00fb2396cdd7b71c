"""Taking each request through its turns. A turn is a request of its own, so it is cached and retried alone."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from airflow_compass.backends import Backend
from airflow_compass.backends.base import Answers
from airflow_compass.records import Message, PlannedModel, Reply, Request, said


@dataclass(slots=True)
class Conversation:
    request: Request
    """Of the turn that it has reached."""
    later_turns: Sequence[list[Message]] = ()
    heard: int = 0
    over: bool = False

    @property
    def turns(self) -> int:
        return len(self.later_turns) + 1

    def hear(self, reply: Reply) -> None:
        self.heard += 1
        turn = self.request.turn
        self.over = reply.error is not None or turn > len(self.later_turns)
        if not self.over:
            question = [*self.request.question, said(reply), *self.later_turns[turn - 1]]
            self.request = replace(self.request, question=question, turn=turn + 1)


class _Backlog(Iterator[Request]):
    """An iterator that may have more after it has run dry."""

    def __init__(self, requests: Iterable[Request]) -> None:
        self._later = iter(requests)
        self.first: deque[Request] = deque()

    def __next__(self) -> Request:
        return self.first.popleft() if self.first else next(self._later)


def ask_with_follow_ups(
    backend: Backend,
    model: PlannedModel,
    requests: Iterable[Request],
    follow: Callable[[Request, Reply], Iterable[Request]],
) -> Answers:
    """`follow` gives the requests that a reply makes possible. A backend that can takes them up at once."""
    backlog = _Backlog(requests)
    for first in backlog:
        backlog.first.appendleft(first)
        with contextlib.closing(backend.answer(model, backlog)) as answers:
            for request, reply in answers:
                # A conversation's next turn goes first, while the server still has its history cached.
                backlog.first.extend(follow(request, reply))
                yield request, reply
