"""The common part of vLLM and LMDeploy: feeding an engine that schedules its own batches, and collecting replies.

A request of ours becomes one or more *engine requests*, each with a key. Generation needs one. Likelihoods need one for
each continuation, unless the engine can score all the options as next tokens of one prompt.
"""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from airflow_compass.activity import activity
from airflow_compass.backends.base import Answers
from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens
from airflow_compass.records import Reply, Request

# Shared by all engines, so that a late output for one model never passes for that of the next on the same weights.
_key_numbers = itertools.count()
# Stands for an end token that the engine did not return. It is counted, and never decoded.
_UNKNOWN_END_TOKEN = -1

MEMORY_ADVICE = "Give it more GPUs or a higher gpu_memory_utilization, or lower max_length or max_tokens."

FinishReason = Literal["stop", "length", "error"]


@dataclass(frozen=True)
class EngineOutput:
    """The progress of one engine request."""

    key: str
    tokens: Sequence[int] = ()
    """The tokens that were generated since the previous output."""
    logprobs: Sequence[float] = ()
    """The log-probabilities that were asked for. Only the last output has them."""
    is_greedy: bool | None = None
    """Whether each scored token was the likeliest, if the engine tells."""
    finish_reason: FinishReason | None = None
    """None while the request is still running."""
    error: str = ""
    """The message, if `finish_reason` is `error`."""
    retryable: bool = True
    """For an error, whether another try could succeed."""
    too_long: bool = False
    """For an error, whether the request exceeds a window that the user has set for the engine."""


@dataclass
class _PendingReply:
    """What the engine has returned so far for one of our requests."""

    prompt: TokenizedPrompt
    has_reached_stop: Callable[[Tokens], bool]
    end_token_ids: frozenset[int]
    tokens: Tokens = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    """Its engine requests, in the order of the continuations."""
    finished: dict[str, EngineOutput] = field(default_factory=dict)
    """The last output of each engine request that has finished, by its key."""


class ServingEngine(ABC):
    """Drives an inference engine through the few calls that a subclass defines.

    The engine never sees text, so prompts, stops and reasoning are exactly as on the transformers backend.
    """

    SCORES_NEXT_TOKENS: ClassVar[bool] = False
    """Whether the subclass defines `start_scoring_next_tokens`."""

    def __init__(self, codec: TokenCodec, parts: ModelParts) -> None:
        self._codec = codec
        generation_config = parts.weights.read_json("generation_config.json")
        self._eos_token_id = generation_config.get("eos_token_id", parts.config.get("eos_token_id"))
        self._repetition_penalty: float = codec.repetition_penalty or generation_config.get("repetition_penalty") or 1.0
        self._pending: dict[str, _PendingReply] = {}
        self._max_engine_requests = 2048
        """How many are submitted ahead, so that the engine has work while this thread handles replies."""

    @abstractmethod
    def start_generating(self, key: str, prompt: TokenizedPrompt, end_token_ids: list[int]) -> None:
        """Submit a prompt for generation. Its outputs hold the new tokens."""

    @abstractmethod
    def start_scoring(self, key: str, sequence: Tokens, score_from: int) -> None:
        """Submit a sequence. Its last output holds the log-probability of each token from position `score_from` on."""

    def start_scoring_next_tokens(self, key: str, context: Tokens, candidates: Tokens) -> None:
        """Submit a context. Its last output holds the log-probability of each candidate as the next token."""
        raise NotImplementedError

    @abstractmethod
    def poll(self) -> Iterable[EngineOutput]:
        """Wait until the engine has made progress, and return the new outputs."""

    @abstractmethod
    def abort(self, keys: list[str]) -> None:
        """Cancel these engine requests. Some of them may have finished already."""

    def answer(self, requests: Sequence[Request], more: Callable[[], Sequence[Request]] = tuple) -> Answers:
        """Yield each request with its reply as soon as it is finished, and keep the engine supplied meanwhile.

        Args:
            requests: The requests that there are now.
            more: Returns those that have come up since, such as a conversation's next turn. It must not block.
        """
        batches = deque([self._codec.encode(_in_order_of_work(requests))])
        try:
            while True:
                # They go first, while the engine still has their history in its cache.
                if new_requests := more():
                    batches.appendleft(self._codec.encode(_in_order_of_work(new_requests)))
                if not batches and not self._pending:
                    return
                yield from self._fill_queue(batches)
                if self._pending:
                    yield from self._collect_replies()
        finally:
            if self._pending:
                self.abort(list(self._pending))
                self._pending.clear()

    def _fill_queue(self, batches: deque[Iterator[TokenizedPrompt]]) -> Answers:
        """Submit prompts as they are tokenized, until the engine has enough. Yield the replies to those refused."""
        while batches and len(self._pending) < self._max_engine_requests:
            prompt = next(batches[0], None)
            if prompt is None:
                batches.popleft()
            elif refusal := self._codec.refusal(prompt):
                yield prompt.request, refusal
            else:
                self._submit(prompt)

    def _submit(self, prompt: TokenizedPrompt) -> None:
        end_token_ids = self._codec.end_token_ids(prompt, self._eos_token_id)
        pending = _PendingReply(prompt, self._codec.make_stop_check(prompt), end_token_ids)
        if prompt.request.method == "gen":
            self.start_generating(self._new_key(pending), prompt, sorted(end_token_ids))
        elif self.SCORES_NEXT_TOKENS and _options_are_single_tokens(prompt):
            candidates = [sequence[-1] for sequence in prompt.sequences]
            self.start_scoring_next_tokens(self._new_key(pending), prompt.sequences[0][:-1], candidates)
        else:
            for sequence, score_from in zip(prompt.sequences, prompt.score_from, strict=True):
                self.start_scoring(self._new_key(pending), sequence, score_from)

    def _new_key(self, pending: _PendingReply) -> str:
        key = str(next(_key_numbers))
        self._pending[key] = pending
        pending.keys.append(key)
        return key

    def _collect_replies(self) -> Answers:
        """Poll the engine once, and yield the replies that its outputs complete."""
        for output in self.poll():
            activity.beat()
            pending = self._pending.get(output.key)
            if pending is None:
                # An aborted request can still have outputs under way.
                continue
            if output.finish_reason:
                pending.finished[output.key] = output

            reply: Reply | None
            if output.finish_reason == "error":
                reply = pending.prompt.error_reply(output.error, retryable=output.retryable, too_long=output.too_long)
            elif pending.prompt.request.method == "gen":
                reply = self._add_generated_tokens(pending, output)
            else:
                reply = _likelihood_reply(pending)
            if reply:
                self._release(pending)
                yield pending.prompt.request, reply

    def _add_generated_tokens(self, pending: _PendingReply, output: EngineOutput) -> Reply | None:
        """Add an output's tokens, and return the reply if it has ended."""
        codec, prompt = self._codec, pending.prompt
        for token in output.tokens:
            pending.tokens.append(token)
            is_end_token = token in pending.end_token_ids
            if is_end_token or pending.has_reached_stop(pending.tokens):
                return codec.generated_reply(prompt, pending.tokens, has_end_token=is_end_token)
        if output.finish_reason == "stop":
            return codec.generated_reply(prompt, [*pending.tokens, _UNKNOWN_END_TOKEN], has_end_token=True)
        if output.finish_reason == "length":
            # Room to reason may end where the engine's memory does, but the answer's own limit may not.
            limit = prompt.request.decoding.least_max_tokens
            if len(pending.tokens) < limit:
                shortage = f"The engine had space for only {len(pending.tokens)} of the reply's {limit} tokens."
                return prompt.error_reply(f"{shortage} {MEMORY_ADVICE}")
            return codec.generated_reply(prompt, pending.tokens, has_end_token=False)
        return None

    def _release(self, pending: _PendingReply) -> None:
        """Forget a reply's engine requests, and abort those that still run, as after a stop string."""
        running = [key for key in pending.keys if key not in pending.finished]
        if running:
            self.abort(running)
        for key in pending.keys:
            del self._pending[key]


def bad_ending(key: str, finish_reason: str) -> EngineOutput:
    """Return the output for a request that ended neither at an end token nor at its limit."""
    return EngineOutput(key, finish_reason="error", error=f"The engine ended the request with {finish_reason!r}.")


def short_rope_window(parts: ModelParts, window: int | None) -> int | None:
    """Return the length up to which a LongRoPE model takes its short factors, if a text in `window` can exceed it."""
    config = parts.config
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if "short_factor" not in rope:
        return None
    length: int | None = config.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings")
    return length if length and window and length < window else None


def _in_order_of_work(requests: Sequence[Request]) -> list[Request]:
    """Put the replies that may be longest first, so that short work fills in beside them, and likelihoods last.

    Among equals, those with the same preamble follow each other, so that it stays in the engine's cache.
    """
    first_with_preamble: dict[str, int] = {}
    for position, request in enumerate(requests):
        first_with_preamble.setdefault(request.preamble.digest, position)

    def rank(request: Request) -> tuple[int, int]:
        longest_reply = request.decoding.max_tokens if request.method == "gen" else 0
        return -longest_reply, first_with_preamble[request.preamble.digest]

    return sorted(requests, key=rank)


def _options_are_single_tokens(prompt: TokenizedPrompt) -> bool:
    """Return whether each sequence is the same context and one scored token, as with the letters A to D."""
    context = prompt.sequences[0][:-1]
    return set(prompt.score_from) == {len(context)} and all(sequence[:-1] == context for sequence in prompt.sequences)


def _likelihood_reply(pending: _PendingReply) -> Reply | None:
    """Return the reply to a request for likelihoods, once all of its engine requests have finished."""
    if len(pending.finished) < len(pending.keys):
        return None
    prompt = pending.prompt
    logprobs = [logprob for key in pending.keys for logprob in pending.finished[key].logprobs]
    lengths = prompt.scored_lengths
    if len(logprobs) != sum(lengths):
        return prompt.error_reply(f"The engine returned {len(logprobs)} log-probabilities for {sum(lengths)} tokens.")
    remaining = iter(logprobs)
    is_greedy = pending.finished[pending.keys[0]].is_greedy if prompt.needs_greedy_check else None
    return prompt.likelihood_reply([sum(itertools.islice(remaining, length)) for length in lengths], is_greedy)
