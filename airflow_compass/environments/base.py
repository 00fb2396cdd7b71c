"""What every kind of environment is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from airflow_compass.records import EpisodeResult, Message, PlannedEnvironment, Reply, Sample, SampleName, Tool
from airflow_compass.spec import Generation

Value = TypeVar("Value")


class EpisodeError(Exception):
    """The episode cannot go on, through no fault of the model. Its sample is failed, and is never scored."""

    def __init__(self, message: str, *, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


class WindowError(Exception):
    """The history no longer fits the model's window. That is the model's doing: score the episode as it stands."""


class Exchange(Protocol):
    """One episode's access to the model and the simulated user. Each reply is cached, counted and stored."""

    name: SampleName
    opening: list[Message]
    """The sample's messages, with its system message, instruction and examples."""

    async def ask_model(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        tool_choice: str = "auto",
        generation: Generation | None = None,
    ) -> Reply:
        """Return the model's next reply to the whole history. `generation` overrides the dataset's settings.

        Raises:
            EpisodeError: If the request failed.
            WindowError: If a history that has grown since the first step is too long for the model.
        """

    async def ask_user(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        tool_choice: str = "auto",
        generation: Generation | None = None,
    ) -> Reply:
        """Like `ask_model`, for the simulated user. In `messages`, its own words have the role "assistant"."""

    async def ask_judge(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        tool_choice: str = "auto",
        generation: Generation | None = None,
    ) -> Reply:
        """Like `ask_model`, for the spec's judge."""

    async def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Run blocking work on another thread, while the other episodes go on."""


class Environment(ABC):
    """Plays the samples of one dataset. Making it is cheap: a process or a server starts when `play` first needs it."""

    max_open: int | None = None
    """The most episodes that may be under way at once, for an environment in which each holds a process or a server."""

    def __init__(self, planned: PlannedEnvironment) -> None:
        self.planned = planned

    @abstractmethod
    async def play(self, sample: Sample, exchange: Exchange) -> EpisodeResult:
        """Play one sample from its start. Many run at once, and each awaits nothing but the methods of `exchange`.

        Given the same replies it must ask the same, since a retry plays it again against the cache. It may be closed
        at any await, so it frees what it holds in a `finally` that awaits nothing.

        Raises:
            EpisodeError: If the environment is broken, or a request failed.
        """

    def close(self) -> None:  # noqa: B027
        """End whatever `play` has started."""
