"""How soon the next request may be sent, and whether there is money for it."""

from typing import Protocol

from airflow_compass.backends.prompts import as_messages
from airflow_compass.records import Request
from airflow_compass.spec import ModelSpec

_CHARACTERS_PER_TOKEN = 4
_TOKENS_OF_AN_IMAGE = 5000
"""More than most models take for one. Each vendor counts in its own way."""
_TOKENS_AROUND_A_MESSAGE = 16


class Budget(Protocol):
    """The money that a run may still spend, shared by all its shards."""

    limit: float

    def reserve(self, amount: float) -> bool:
        """Set an amount aside. Returns False if that would pass the limit."""

    def settle(self, reserved: float, cost: float) -> None:
        """Replace an amount that was set aside by what was really spent."""


class Rate:
    """Spaces requests evenly, since a server may count a minute's limit by the second."""

    def __init__(self, per_minute: float | None) -> None:
        self._seconds_each = 60 / per_minute if per_minute else 0.0
        self.free_at = 0.0

    def spend(self, amount: float, now: float) -> None:
        """A negative amount gives back what an estimate took too much."""
        self.free_at = max(self.free_at, now) + amount * self._seconds_each


class Meter:
    """A shard's share of the run's rates and money. A request reserves its worst case until its reply tells."""

    def __init__(self, spec: ModelSpec, rate_share: float = 1.0, budget: Budget | None = None) -> None:
        self._prices, self.budget = spec.prices, budget
        self._requests, self._tokens = (
            Rate(limit and limit * rate_share) for limit in (spec.requests_per_minute, spec.tokens_per_minute)
        )

    @property
    def free_at(self) -> float:
        return max(self._requests.free_at, self._tokens.free_at)

    def admit(self, request: Request, now: float) -> bool:
        """False if the request might cost more than is left."""
        if self.budget and self._prices and not self.budget.reserve(self._prices.cost(*most_tokens(request))):
            return False
        self._requests.spend(1, now)
        self._tokens.spend(_expected_tokens(request), now)
        return True

    def settle(self, request: Request, used: tuple[int, int] | None, now: float) -> None:
        """`used` is the prompt's and the reply's tokens, or None if they are not known."""
        if used:
            self._tokens.spend(sum(used) - _expected_tokens(request), now)
        if self.budget and self._prices:
            most = most_tokens(request)
            self.budget.settle(self._prices.cost(*most), self._prices.cost(*(used or most)))


def most_tokens(request: Request) -> tuple[int, int]:
    """Bounds on the tokens of the prompt and of the reply. No token is shorter than a byte."""
    prompt = sum(len(message["content"].encode()) + _TOKENS_AROUND_A_MESSAGE for message in as_messages(request))
    if request.method == "gen":
        prompt += _TOKENS_OF_AN_IMAGE * len(request.images)
        return prompt, request.decoding.max_tokens
    if request.contexts:
        prompts, replies = zip(*map(most_tokens, request.apart()), strict=True)
        return sum(prompts), sum(replies)
    texts = len(request.continuations) + 1
    return texts * prompt + len("".join(request.continuations).encode()), texts


def _expected_tokens(request: Request) -> int:
    prompt = request.length // _CHARACTERS_PER_TOKEN + 1
    return (
        prompt + request.decoding.max_tokens if request.method == "gen" else prompt * (len(request.continuations) + 1)
    )
