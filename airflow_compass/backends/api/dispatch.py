"""Keeping a window of requests in flight, and retrying those that fail. The SDKs' own retries are off."""

import contextlib
import heapq
import itertools
import logging
import math
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from airflow_compass.activity import activity
from airflow_compass.backends.api.calls import ConcurrentCalls
from airflow_compass.backends.api.errors import ApiError, ErrorKind
from airflow_compass.backends.api.room import ServerLimits, shrink_room, with_limit
from airflow_compass.backends.api.window import ConcurrencyWindow
from airflow_compass.backends.base import Answers
from airflow_compass.backends.meter import Charge, Meter
from airflow_compass.backends.request_feed import RequestFeed
from airflow_compass.errors import CompassError, ModelError, UnavailableError
from airflow_compass.records import Reply, Request
from airflow_compass.spec import ModelSpec

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 45.0
"""An endpoint that has only failed for this long is down."""
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 1.0
"""The dispatcher looks up this often, even if nothing wakes it."""
_LONGEST_BACKOFF_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 300.0
_FAILURES_OF_AN_OUTAGE = 3
_MOST_TIMES_THROTTLED = 20
_MOST_ERRORS_LOGGED = 5
_BUDGET_POLL_SECONDS = 2.0
_SLOT_POLL_SECONDS = 0.05
_IDLE_SECONDS_WITH_MONEY = 1.0


@dataclass
class PendingRequest:
    """A request that has no final reply yet, with the count of its unsuccessful attempts."""

    asked: Request
    request: Request
    """What is sent, which may have less room to reason than was asked for."""
    guessed_limits: ServerLimits | None = None
    is_limited_by_budget: bool = False
    failures: int = 0
    times_throttled: int = 0
    charges: list[Charge] = field(default_factory=list)
    """What the attempt that is under way has cost, which that attempt fills in. Its reply's charge is the first."""


class Dispatcher:
    """Decides which request is sent when, and what follows from each error.

    It runs on the caller's thread, so a slot is given away only once the caller has saved the reply that held it.
    """

    def __init__(
        self, calls: ConcurrentCalls[PendingRequest, Reply | ApiError], label: str, spec: ModelSpec, meter: Meter
    ) -> None:
        self._calls = calls
        self._label = label
        self._meter = meter
        self._retries = spec.retries
        self._window = ConcurrencyWindow(spec.shard_concurrency)
        self._server_limits = ServerLimits()
        self._in_flight = 0
        self._paused_until = 0.0

        self._requests: Iterator[Request] = iter(())
        self._feed: RequestFeed | None = None
        self._holds_money_until = math.inf
        self._next_request: Request | None = None
        # A heap, by the time at which each is due and then by arrival.
        self._retry_queue: list[tuple[float, int, PendingRequest]] = []
        self._arrival_numbers = itertools.count()
        self._longest_retry_queue = 4 * spec.concurrency

        self._last_success = time.monotonic()
        self._failures_since_success = 0
        self._times_throttled_alone = 0
        self._error_count = 0
        # While either is set, nothing more is sent. A success lifts an outage, but never a fatal error.
        self._outage: str | None = None
        self._fatal_error: Exception | None = None

    def run(self, requests: Iterable[Request]) -> Answers:
        """Yield each request with its final reply."""
        self._requests = iter(requests)
        self._feed = requests if isinstance(requests, RequestFeed) else None
        with self._feed.waking(self._calls.wake) if self._feed else contextlib.nullcontext():
            yield from self._answers()

    def _answers(self) -> Answers:
        while (is_busy := bool(self._in_flight or self._retry_queue or self._peek())) or self._expects_more():
            # What is in flight is paid for, so even a fatal error waits for it.
            if self._is_halted and not self._in_flight:
                raise self._fatal_error or UnavailableError(self._outage)
            try:
                self._note_work(is_busy=is_busy)
                seconds_to_wait = self._fill_window()
            except CompassError as error:
                # The ledger or the shared limits could not be read or written.
                self._halt(error)
                continue
            finished = self._calls.next_ended(timeout=min(seconds_to_wait, LONGEST_WAIT_SECONDS))
            # All that have ended come before any new request, so that one upload saves them all.
            while finished:
                pending, outcome = finished
                self._in_flight -= 1
                self._meter.release()
                if reply := self._settle(pending, outcome):
                    yield pending.asked, reply
                finished = self._calls.next_ended(timeout=0) if self._calls.has_ended_call() else None
            self._advance_feed()
        if self._fatal_error:
            raise self._fatal_error

    @property
    def _is_halted(self) -> bool:
        return self._fatal_error is not None or self._outage is not None

    def _halt(self, error: Exception) -> None:
        if self._fatal_error is None:
            self._fatal_error = error

    def _expects_more(self) -> bool:
        """Whether a tool may yet lead to a request, for which the connections stay open."""
        return self._feed is not None and not self._is_halted and self._feed.expects_more

    def _advance_feed(self) -> None:
        """Let episodes go on from one tool to the next, even while the window is full."""
        if self._feed and not self._is_halted:
            try:
                self._feed.advance()
            except Exception as error:
                self._halt(error)

    def _note_work(self, *, is_busy: bool) -> None:
        now = time.monotonic()
        if is_busy:
            # Each request has a time limit of its own, so waiting for one is no stall.
            activity.beat()
            self._holds_money_until = now + _IDLE_SECONDS_WITH_MONEY
            return
        if not self._failures_since_success:
            # A server that is asked nothing is not silent.
            self._last_success = now
        if self._meter.budget and now > self._holds_money_until:
            # The model that we wait for may itself be waiting for money.
            self._meter.budget.yield_to_others()
            self._holds_money_until = math.inf

    def _peek(self) -> Request | None:
        """Return the next request that has had no attempt, without taking it."""
        if self._next_request is None:
            try:
                self._next_request = next(self._requests, None)
            except Exception as error:
                # Not raised yet, so that the requests in flight are still waited for.
                self._halt(error)
        return self._next_request

    def _fill_window(self) -> float:
        """Send what may be sent now, and return the seconds until more could be, unless a reply comes first."""
        while self._in_flight < self._window.size and not self._is_halted:
            now = time.monotonic()
            free_at = max(self._paused_until, self._meter.free_at(now))
            if now < free_at:
                return free_at - now
            if not self._meter.acquire():
                self._meter.note_demand(has_more=bool(self._retry_queue or self._peek()))
                if not self._in_flight and not self._failures_since_success:
                    # The wait for a turn is no silence of the server's.
                    self._last_success = now
                return _SLOT_POLL_SECONDS
            seconds_to_wait = self._send_next(now)
            if seconds_to_wait is not None:
                self._meter.release()
                return seconds_to_wait
        return math.inf

    def _send_next(self, now: float) -> float | None:
        """Send one request, or else return the seconds until one could be sent."""
        pending = self._take_next(now)
        self._meter.note_demand(has_more=pending is not None)
        if pending is None:
            return self._next_retry_at - now
        if not self._meter.admit(pending.request, now):
            # While our own requests are under way, their replies will free money anyway.
            if self._in_flight or not pending.request.decoding.answer_tokens:
                return self._on_budget_exceeded(pending)
            # Room to reason reserves far more than it costs, so other shards will give back most of theirs.
            if self._meter.budget and self._meter.budget.yield_to_others():
                self._retry_later(pending, 0)
                self._paused_until = now + _BUDGET_POLL_SECONDS
                return _BUDGET_POLL_SECONDS
            if not self._admit_with_less_room(pending, now):
                return self._on_budget_exceeded(pending)
        self._calls.start(pending)
        self._in_flight += 1
        return None

    @property
    def _next_retry_at(self) -> float:
        return self._retry_queue[0][0] if self._retry_queue else math.inf

    def _take_next(self, now: float) -> PendingRequest | None:
        """Take a retry that is due, or else a new request, unless too many are waiting for a retry."""
        if self._next_retry_at <= now:
            _, _, pending = heapq.heappop(self._retry_queue)
            return pending
        if len(self._retry_queue) < self._longest_retry_queue and (request := self._peek()):
            self._next_request = None
            return PendingRequest(request, self._server_limits.fit(request))
        return None

    def _admit_with_less_room(self, pending: PendingRequest, now: float) -> bool:
        """Cut a request's room to reason down to what the money that is left can pay for."""
        request = with_limit(pending.request, self._meter.affordable_reply_tokens(pending.request))
        if not self._meter.admit(request, now):
            return False
        pending.request, pending.is_limited_by_budget = request, True
        return True

    def _on_budget_exceeded(self, pending: PendingRequest) -> float:
        """Put the request back, and return the seconds to wait."""
        self._retry_later(pending, 0)
        if self._in_flight:
            # Their replies will give back most of what they reserved.
            return math.inf
        self._halt_for_money()
        return 0

    def _halt_for_money(self) -> None:
        limit = self._meter.budget.limit if self._meter.budget else 0
        message = (
            f"{self._label}: the next request could take the run past its max_cost of {limit:g}. "
            "Raise it and plan again in this run, by clearing plan or with --reuse. Finished replies are kept."
        )
        if self._meter.has_estimated:
            message += (
                " The server's usage is missing or absurd, so replies were charged the most that they can have cost."
                " A lower generation.max_tokens lowers that."
            )
        self._halt(ModelError(message))

    def _settle(self, pending: PendingRequest, outcome: Reply | ApiError) -> Reply | None:
        """Account for an attempt. Returns the request's final reply, or None if it waits for another attempt."""
        charges, pending.charges = pending.charges, []
        self._meter.settle(pending.request, charges, time.monotonic())
        if isinstance(outcome, ApiError):
            self._meter.count_unused(charges)
            return self._on_error(pending, outcome)
        self._window.on_success()
        self._note_server_is_up()
        if pending.guessed_limits:
            self._server_limits = self._server_limits.merged(pending.guessed_limits)
        if pending.is_limited_by_budget and outcome.cut_off:
            # A reply must not depend on how much money was left.
            self._meter.count_unused(charges)
            self._halt_for_money()
            return None
        self._meter.count_unused(charges[1:] if outcome.error is None else charges)
        return outcome

    def _note_server_is_up(self) -> None:
        self._last_success = time.monotonic()
        self._failures_since_success = 0
        self._times_throttled_alone = 0
        self._outage = None

    def _on_error(self, pending: PendingRequest, error: ApiError) -> Reply | None:
        self._error_count += 1
        match error.kind:
            case ErrorKind.FATAL:
                self._halt(ModelError(f"{self._label}: {error}"))
                return Reply(error=str(error), retryable=False)
            case ErrorKind.REJECTED:
                self._note_server_is_up()
                if smaller := shrink_room(pending.request, str(error), pending.guessed_limits):
                    pending.request, limits = smaller
                    pending.guessed_limits = limits.merged(pending.guessed_limits or limits)
                    pending.is_limited_by_budget = False
                    self._retry_later(pending, 0)
                    return None
                return Reply(error=str(error), retryable=False, too_long=error.too_long)
            case ErrorKind.FILTERED:
                self._note_server_is_up()
                return Reply(refused=True, prompt_tokens=0, reply_tokens=0)
            case ErrorKind.THROTTLED:
                return self._on_throttled(pending, error)
            case ErrorKind.TRANSIENT:
                return self._on_transient_error(pending, error)

    def _on_transient_error(self, pending: PendingRequest, error: ApiError) -> Reply | None:
        if self._error_count <= _MOST_ERRORS_LOGGED:
            log.info("%s, %s: %s", self._label, pending.request.name, error)
        self._failures_since_success += 1
        silence = time.monotonic() - self._last_success
        if silence >= PATIENCE_SECONDS and self._failures_since_success >= _FAILURES_OF_AN_OUTAGE:
            self._outage = f"{self._label}: the endpoint has answered nothing for {silence:.0f} s. Last error: {error}"

        pending.failures += 1
        if pending.failures > self._retries:
            attempts = "1 attempt" if pending.failures == 1 else f"{pending.failures} attempts"
            return Reply(error=f"{error} ({attempts})")
        backoff = _backoff_seconds(pending.failures - 1) * random.uniform(0.5, 1)
        self._retry_later(pending, max(error.retry_after, backoff))
        return None

    def _on_throttled(self, pending: PendingRequest, error: ApiError) -> Reply | None:
        """Narrow the window, which costs the request no attempt. If it was the only one in flight, pause them all."""
        self._window.on_throttled(self._in_flight)
        if error.retry_after > _LONGEST_RETRY_AFTER_SECONDS:
            self._outage = f"{self._label}: the server asks for a wait of {error.retry_after:.0f} s. {error}"
        elif not self._in_flight:
            self._times_throttled_alone += 1
            if self._times_throttled_alone > self._retries:
                self._outage = f"{self._label}: the server refused even one request at a time. Last error: {error}"
            # Five such pauses outlast a limit that is counted by the minute.
            pause = max(error.retry_after, _backoff_seconds(self._times_throttled_alone + 1))
            self._paused_until = time.monotonic() + pause

        pending.times_throttled += 1
        if pending.times_throttled > max(_MOST_TIMES_THROTTLED, self._retries):
            return Reply(error=f"{error} (refused {pending.times_throttled} times)")
        self._retry_later(pending, max(error.retry_after, FIRST_BACKOFF_SECONDS))
        return None

    def _retry_later(self, pending: PendingRequest, seconds: float) -> None:
        due = time.monotonic() + min(seconds, _LONGEST_RETRY_AFTER_SECONDS)
        heapq.heappush(self._retry_queue, (due, next(self._arrival_numbers), pending))


def _backoff_seconds(doublings: int) -> float:
    return min(FIRST_BACKOFF_SECONDS * 2.0**doublings, _LONGEST_BACKOFF_SECONDS)
