"""Requests that come up while a backend is at work."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from airflow_compass.records import Request


class RequestFeed(Iterator[Request]):
    """An iterator that may have more after it has run dry: after a reply, or when a tool has finished.

    A backend may treat it as any iterator, and return once it is dry. One that blocks on a server does better by these
    methods, with which it sends a request as soon as there is one.
    """

    @property
    @abstractmethod
    def expects_more(self) -> bool:
        """Whether work on other threads may still lead to a request."""

    @abstractmethod
    def advance(self) -> None:
        """Take in the work that other threads have finished. Call it after each wake-up, and once a second."""

    @abstractmethod
    def waking(self, wake: Callable[[], None]) -> AbstractContextManager[None]:
        """During the block, have any thread call `wake` when there is work to take in."""
