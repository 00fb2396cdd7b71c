"""Feeding an inference engine that schedules its own batches, and taking each reply as it finishes."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from airflow_compass.activity import activity
from airflow_compass.backends.base import Answers
from airflow_compass.backends.local.parts import Parts
from airflow_compass.backends.local.tokens import Codec, Prompt, Tokens
from airflow_compass.records import Reply, Request

_MOST_OUTSTANDING = 2048
_ENCODED_AT_ONCE = 64


@dataclass(frozen=True)
class Event:
    """News of one of the engine's requests."""

    key: str
    tokens: Sequence[int] = ()
    """Generated since the last event."""
    logprobs: Sequence[float] = ()
    finish: Literal["stop", "length", "error"] | None = None
    error: str = "The engine gave up on the request."


@dataclass
class _Task:
    prompt: Prompt
    stopped: Callable[[Tokens], bool]
    tokens: Tokens = field(default_factory=list)
    parts: dict[str, Sequence[float] | None] = field(default_factory=dict)
    """The log-probabilities of each of its requests to the engine, once they are known."""


class ServingEngine(ABC):
    """Text never reaches the engine, so prompts, stops and reasoning are exactly those of the transformers backend."""

    def __init__(self, codec: Codec, parts: Parts) -> None:
        self._codec = codec
        settings = parts.weights.settings("generation_config.json")
        ends = settings.get("eos_token_id", parts.config.get("eos_token_id"))
        self._ends = [ends] if isinstance(ends, int) else ends or []
        self.repetition_penalty: float = codec.repetition_penalty or settings.get("repetition_penalty") or 1.0
        self._keys = map(str, itertools.count())
        self._tasks: dict[str, _Task] = {}

    @abstractmethod
    def start_generating(self, key: str, prompt: Prompt, ends: list[int]) -> None: ...

    @abstractmethod
    def start_scoring(self, key: str, sequence: Tokens, first: int) -> None:
        """Its event holds the log-probability of each token from the position `first` on."""

    def start_choosing(self, key: str, context: Tokens, tokens: Tokens) -> bool:
        """Like scoring, for several possible next tokens in one request. False if the engine cannot."""
        return False

    @abstractmethod
    def poll(self) -> Iterable[Event]: ...

    @abstractmethod
    def abort(self, keys: list[str]) -> None: ...

    def answer(self, requests: Sequence[Request]) -> Answers:
        prompts = self._prompts(requests)
        try:
            while True:
                while len(self._tasks) < _MOST_OUTSTANDING and (prompt := next(prompts, None)):
                    if refusal := self._codec.refusal(prompt):
                        yield prompt.request, refusal
                    else:
                        self._start(prompt)
                if not self._tasks:
                    return
                for event in self.poll():
                    activity.beat()
                    if (task := self._tasks.get(event.key)) and (reply := self._advance(task, event)):
                        self._drop(task)
                        yield task.prompt.request, reply
        finally:
            if self._tasks:
                self.abort(list(self._tasks))
                self._tasks.clear()

    def _prompts(self, requests: Sequence[Request]) -> Iterator[Prompt | None]:
        """Those that were appended meanwhile come first. None says that there are no more for now."""
        start, first_count, appended = 0, len(requests), len(requests)
        while True:
            if appended < len(requests):
                batch, appended = requests[appended:], len(requests)
            else:
                batch, start = (
                    requests[start : min(start + _ENCODED_AT_ONCE, first_count)],
                    min(start + _ENCODED_AT_ONCE, first_count),
                )
            yield from self._codec.encode(batch) if batch else [None]

    def _start(self, prompt: Prompt) -> None:
        task = _Task(prompt, self._codec.stop_check(prompt))

        def new_key() -> str:
            key = next(self._keys)
            self._tasks[key], task.parts[key] = task, None
            return key

        if prompt.request.method == "gen":
            self.start_generating(new_key(), prompt, sorted(self._codec.end_tokens(prompt, self._ends)))
            return
        key, context = new_key(), prompt.sequences[0][:-1]
        one_token_each = set(prompt.starts) == {len(context)} and all(
            sequence[:-1] == context for sequence in prompt.sequences
        )
        if not (one_token_each and self.start_choosing(key, context, [sequence[-1] for sequence in prompt.sequences])):
            for position, sequence in enumerate(prompt.sequences):
                self.start_scoring(new_key() if position else key, sequence, prompt.starts[position])

    def _advance(self, task: _Task, event: Event) -> Reply | None:
        prompt = task.prompt
        if event.finish:
            task.parts[event.key] = event.logprobs
        if event.finish == "error":
            return prompt.failure(event.error, retryable=True)
        if prompt.request.method == "gen":
            ends = self._codec.end_tokens(prompt, self._ends)
            for token in event.tokens:
                task.tokens.append(token)
                if token in ends or task.stopped(task.tokens):
                    return self._codec.generated(prompt, task.tokens, ended=token in ends)
            if event.finish == "stop":
                # The engine kept the closing token to itself.
                return self._codec.generated(prompt, [*task.tokens, -1], ended=True)
            return self._codec.generated(prompt, task.tokens, ended=False) if event.finish else None
        if None in task.parts.values():
            return None
        logprobs = [logprob for part in task.parts.values() for logprob in part or ()]
        counts = [len(sequence) - start for sequence, start in zip(prompt.sequences, prompt.starts, strict=True)]
        if len(logprobs) != sum(counts):
            return prompt.failure(f"The engine returned {len(logprobs)} log-probabilities for {sum(counts)} tokens.")
        remaining = iter(logprobs)
        return prompt.scored([sum(itertools.islice(remaining, count)) for count in counts])

    def _drop(self, task: _Task) -> None:
        if running := [key for key, part in task.parts.items() if part is None]:
            self.abort(running)
        for key in task.parts:
            del self._tasks[key]
