"""How soon the next request may be sent, and whether there is money for it."""

from typing import Protocol

from airflow_compass.backends.prompts import as_messages
from airflow_compass.records import Request
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.models import Prices

_CHARACTERS_PER_TOKEN = 4
# More than most models take for an image. Each vendor counts in its own way.
_MOST_TOKENS_PER_IMAGE = 5000
TOKENS_AROUND_A_MESSAGE = 16


class Budget(Protocol):
    """The money that a run may still spend, shared by all its shards."""

    limit: float

    def reserve(self, amount: float) -> bool:
        """Set an amount aside. Returns False if that would pass the limit."""

    def available(self) -> float:
        """Return the most that could be reserved now."""

    def yield_to_others(self) -> bool:
        """Give back what is not spent, and return whether other shards are yet to give back some of theirs."""

    def settle(self, reserved: float, cost: float) -> None:
        """Replace an amount that was set aside by what was really spent."""


class _RateLimit:
    """Spaces requests evenly, since a server may count a minute's limit by the second."""

    def __init__(self, per_minute: float | None, share: float) -> None:
        self._seconds_per_unit = 60 / (per_minute * share) if per_minute else 0.0
        self.free_at = 0.0

    def spend(self, units: float, now: float) -> None:
        """Count requests or tokens. A negative number corrects an estimate that was too high."""
        self.free_at = max(self.free_at, now) + units * self._seconds_per_unit


class Meter:
    """A shard's share of the run's rate limits and money. All times are those of `time.monotonic`.

    Before each attempt, wait until `free_at` and call `admit`, which reserves the attempt's worst-case cost. After it,
    call `settle` with what it really used.

    Args:
        spec: The model, with its rate limits and prices.
        rate_share: This shard's part of the rate limits.
        budget: The run's money, if it has a `max_cost`.
    """

    def __init__(self, spec: ModelSpec, rate_share: float = 1.0, budget: Budget | None = None) -> None:
        self.budget = budget
        self._prices = spec.prices
        self._max_tokens_in_body = spec.max_tokens_in_body
        self._request_rate = _RateLimit(spec.requests_per_minute, rate_share)
        self._token_rate = _RateLimit(spec.tokens_per_minute, rate_share)

    @property
    def free_at(self) -> float:
        """The time from which the rate limits allow another request."""
        return max(self._request_rate.free_at, self._token_rate.free_at)

    def admit(self, request: Request, now: float) -> bool:
        """Count an attempt that is about to be sent, or return False if it might cost more than is left."""
        if self.budget and self._prices and not self.budget.reserve(self._most_cost(request, self._prices)):
            return False
        self._request_rate.spend(1, now)
        self._token_rate.spend(_expected_tokens(request), now)
        return True

    def affordable_reply_tokens(self, request: Request) -> int:
        """Return the highest `max_tokens` with which the request would be admitted now."""
        if not (self.budget and self._prices and self._prices.output):
            return request.decoding.max_tokens
        prompt_tokens, _ = most_tokens(request)
        for_reply = self.budget.available() - self._prices.cost(prompt_tokens, 0)
        # One token less, against rounding.
        return min(int(for_reply / self._prices.cost(0, 1)) - 1, request.decoding.max_tokens)

    def settle(self, request: Request, used_tokens: tuple[int, int] | None, now: float) -> None:
        """Correct the estimates by the prompt's and the reply's real tokens. With None, the worst case is charged."""
        if used_tokens:
            self._token_rate.spend(sum(used_tokens) - _expected_tokens(request), now)
        if self.budget and self._prices:
            reserved = self._most_cost(request, self._prices)
            cost = self._prices.cost(*used_tokens) if used_tokens else reserved
            self.budget.settle(reserved, cost)

    def _most_cost(self, request: Request, prices: Prices) -> float:
        return prices.cost(*most_tokens(request, self._max_tokens_in_body))


def most_tokens(request: Request, max_tokens_in_body: int | None = None) -> tuple[int, int]:
    """Return upper bounds on the tokens of the prompt and of the reply. No token is shorter than a byte."""
    prompt_tokens = sum(len(message["content"].encode()) + TOKENS_AROUND_A_MESSAGE for message in as_messages(request))
    if request.method == "gen":
        reply_tokens = max_tokens_in_body or request.decoding.max_tokens
        return prompt_tokens + _MOST_TOKENS_PER_IMAGE * len(request.images), reply_tokens
    if request.contexts:
        bounds = [most_tokens(part) for part in request.apart()]
        return sum(prompt for prompt, _ in bounds), sum(reply for _, reply in bounds)
    # The prompt is sent with each continuation and once alone, and the server generates one token for each text.
    texts = len(request.continuations) + 1
    return texts * prompt_tokens + len("".join(request.continuations).encode()), texts


def _expected_tokens(request: Request) -> int:
    prompt_tokens = request.length // _CHARACTERS_PER_TOKEN + 1
    if request.method == "gen":
        # Few replies use much of their room to reason, and `settle` counts what they do use.
        return prompt_tokens + request.decoding.least_max_tokens
    return prompt_tokens * (len(request.continuations) + 1)
