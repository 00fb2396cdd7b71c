"""Whether the next request may be sent now, and whether there is money for it."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from airflow_compass.backends.prompts import as_messages, tool_text
from airflow_compass.backends.tokens import byte_length
from airflow_compass.records import Reply, Request
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.models import Prices

_CHARACTERS_PER_TOKEN = 4
# More than most models take for an image. Each vendor counts in its own way.
_MOST_TOKENS_PER_IMAGE = 5000
TOKENS_AROUND_A_MESSAGE = 16
# What a vendor or a chat template says about how to call tools. Anthropic's is among the longest, at some 700.
_MOST_TOKENS_AROUND_TOOLS = 1000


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


class Share(Protocol):
    """A shard's part of a model's `max_in_flight` and rates. It changes as other shards start and end."""

    @property
    def rate(self) -> float:
        """The part of the rate limits, from 0 to 1."""

    def acquire(self) -> bool:
        """Take a slot for one request. Returns False if none is free."""

    def release(self) -> None:
        """Give a slot back."""

    def note_demand(self, *, has_more: bool) -> None:
        """Say whether requests are waiting."""


class Charge(NamedTuple):
    """One request that a server has billed, or may have."""

    reply: Reply | None
    """What came of it, with its tokens as counted or estimated. None if no answer came."""
    most_tokens: tuple[int, int]
    """The prompt's and the reply's tokens that the budget is charged. Where they are not known, upper bounds."""

    @classmethod
    def of(cls, reply: Reply) -> "Charge":
        """Return the charge for a reply whose counts are right."""
        return cls(reply, (reply.prompt_tokens or 0, reply.reply_tokens or 0))


class _RateLimit:
    """Spaces requests evenly, since a server may count a minute's limit by the second."""

    def __init__(self, per_minute: float | None) -> None:
        self._seconds_per_unit = 60 / per_minute if per_minute else 0.0
        self._share = 1.0
        self.free_at = 0.0

    def spend(self, units: float, now: float) -> None:
        """Count requests or tokens. A negative number corrects an estimate that was too high."""
        self.free_at = max(self.free_at, now) + units * self._seconds_per_unit / self._share

    def set_share(self, share: float, now: float) -> None:
        """Go on with another part of the limit, also for the wait that is under way."""
        if self.free_at > now:
            self.free_at = now + (self.free_at - now) * self._share / share
        self._share = share


class Meter:
    """A shard's share of the run's limits and money. All times are those of `time.monotonic`.

    Before each attempt, wait until `free_at` and until `acquire` gives a slot. Then call `admit`, which reserves the
    attempt's worst-case cost. After the attempt, call `release`, and `settle` with what it has cost.

    Args:
        spec: The model, with its rate limits and prices.
        share: This shard's part of the limits, if it shares them.
        budget: The run's money, if it has a `max_cost`.
        on_unused: Hears of each request that was paid for and gave no reply to hand over, with a `Charge`'s `reply`.
        can_keep_more: Says whether the store would take another reply. It raises once the store has failed for good.
        on_time_spent: Hears what `count_load` and `count_inference` are told, as amounts to add to the usage.
    """

    def __init__(
        self,
        spec: ModelSpec,
        share: Share | None = None,
        budget: Budget | None = None,
        on_unused: Callable[[Reply | None], object] = lambda reply: None,
        can_keep_more: Callable[[], bool] = lambda: True,
        on_time_spent: Callable[[Mapping[str, int]], object] = lambda amounts: None,
    ) -> None:
        self.budget = budget
        self.has_estimated = False
        """Whether any reply came without counts that could be believed."""
        self._share = share
        self._on_unused = on_unused
        self._can_keep_more = can_keep_more
        self._on_time_spent = on_time_spent
        self._prices = spec.prices
        self._max_tokens_in_body = spec.max_tokens_in_body
        self._rate_share = 0.0
        self._request_rate = _RateLimit(spec.requests_per_minute)
        self._token_rate = _RateLimit(spec.tokens_per_minute)

    def free_at(self, now: float) -> float:
        """Return the time from which the rate limits allow another request."""
        if self._share and (rate_share := self._share.rate) and rate_share != self._rate_share:
            self._request_rate.set_share(rate_share, now)
            self._token_rate.set_share(rate_share, now)
            if not self._rate_share:
                # Or else all shards that start together would send their first requests in one burst.
                self._request_rate.spend(random.random() * (1 - rate_share), now)
            self._rate_share = rate_share
        return max(self._request_rate.free_at, self._token_rate.free_at)

    def acquire(self) -> bool:
        """Take a slot for one attempt, or return False if the other shards have left none, or the store is down."""
        return self._can_keep_more() and (self._share is None or self._share.acquire())

    def release(self) -> None:
        """Give back the slot of an attempt that has ended, or was not made."""
        if self._share:
            self._share.release()

    def note_demand(self, *, has_more: bool) -> None:
        """Say whether requests are waiting. If not, the slots that stand empty go to other shards."""
        if self._share:
            self._share.note_demand(has_more=has_more)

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

    def settle(self, request: Request, charges: Sequence[Charge], now: float) -> None:
        """Replace what `admit` has assumed by what the attempt has cost."""
        expected_tokens = _expected_tokens(request)
        used_tokens = 0
        for reply, _ in charges:
            if reply is None:
                used_tokens += expected_tokens
                continue
            tokens = (reply.prompt_tokens or 0) + (reply.reply_tokens or 0)
            if reply.estimated:
                # An estimate from the text misses reasoning that was not shown.
                tokens = max(tokens, expected_tokens)
                self.has_estimated = True
            used_tokens += tokens
        self._token_rate.spend(used_tokens - expected_tokens, now)
        if self.budget and self._prices:
            cost = sum(self._prices.cost(*charge.most_tokens) for charge in charges)
            self.budget.settle(self._most_cost(request, self._prices), cost)

    def count_unused(self, charges: Sequence[Charge]) -> None:
        """Put on the bill what gave no reply to hand over. A reply that is handed over is counted by its receiver."""
        for charge in charges:
            self._on_unused(charge.reply)

    def count_load(self, seconds: float, loads: int = 1) -> None:
        """Add a load of the weights to the usage. With `loads=0` it adds only the time, as for a change of adapter."""
        self._on_time_spent({"loads": loads, "load_microseconds": round(1e6 * seconds)})

    def count_inference(self, seconds: float) -> None:
        """Add time that a loaded model has spent on requests."""
        self._on_time_spent({"inference_microseconds": round(1e6 * seconds)})

    def _most_cost(self, request: Request, prices: Prices) -> float:
        return prices.cost(*most_tokens(request, self._max_tokens_in_body))


def most_tokens(request: Request, max_tokens_in_body: int | None = None) -> tuple[int, int]:
    """Return upper bounds on the tokens of the prompt and of the reply."""
    prompt_tokens = sum(byte_length(message["content"]) + TOKENS_AROUND_A_MESSAGE for message in as_messages(request))
    if request.method == "gen":
        reply_tokens = max_tokens_in_body or request.decoding.max_tokens
        prompt_tokens += _MOST_TOKENS_PER_IMAGE * len(request.images) + _most_tool_tokens(request)
        return prompt_tokens, reply_tokens
    if request.contexts:
        bounds = [most_tokens(part) for part in request.apart()]
        return sum(prompt for prompt, _ in bounds), sum(reply for _, reply in bounds)
    # The prompt is sent with each continuation and once alone, and the server generates one token for each text.
    texts = len(request.continuations) + 1
    return texts * prompt_tokens + byte_length("".join(request.continuations)), texts


def _most_tool_tokens(request: Request) -> int:
    tokens = byte_length(tool_text(request)) + (_MOST_TOKENS_AROUND_TOOLS if request.tools else 0)
    for message in request.question:
        tokens += TOKENS_AROUND_A_MESSAGE * len(message.get("tool_calls", ()))
        if "vendor_parts" in message:
            # Reasoning that goes back is billed again. It is not known to be longer than its encrypted form.
            tokens += len(json.dumps(message["vendor_parts"]))
    return tokens


def _expected_tokens(request: Request) -> int:
    prompt_tokens = (request.length + len(tool_text(request))) // _CHARACTERS_PER_TOKEN + 1
    if request.method == "gen":
        # Few replies use much of their room to reason, and `settle` counts what they do use.
        return prompt_tokens + request.decoding.least_max_tokens
    return prompt_tokens * (len(request.continuations) + 1)
