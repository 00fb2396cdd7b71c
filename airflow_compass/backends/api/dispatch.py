"""A sliding window of requests, with bounded attempts. The SDKs' own retries are off."""

import heapq
import itertools
import logging
import math
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from airflow_compass.activity import activity
from airflow_compass.backends.api.calls import Calls
from airflow_compass.backends.api.faults import Fault, Kind
from airflow_compass.backends.api.window import Window
from airflow_compass.backends.base import Answers
from airflow_compass.backends.meter import Meter
from airflow_compass.errors import ModelError, UnavailableError
from airflow_compass.records import Reply, Request
from airflow_compass.spec import ModelSpec

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 45.0
"""An endpoint that has only failed for this long is down."""
FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 300.0
_FAILURES_OF_AN_OUTAGE = 3
_MOST_REFUSALS = 20
_FIRST_FAULTS_LOGGED = 5


@dataclass
class Job:
    request: Request
    failures: int = 0
    refusals: int = 0


class Dispatcher:
    """Runs on the caller's thread, so a slot is given away only once the caller has saved the reply that held it."""

    def __init__(self, calls: Calls[Job, Reply | Fault], label: str, spec: ModelSpec, meter: Meter) -> None:
        self._calls, self._label, self._retries = calls, label, spec.retries
        self._window, self._meter = Window(spec.concurrency), meter
        self._most_waiting = 4 * spec.concurrency
        self._requests: Iterator[Request] = iter(())
        self._fresh: Request | None = None
        self._waiting: list[tuple[float, int, Job]] = []
        self._order = itertools.count()
        self._in_flight = 0
        self._paused_until = 0.0
        self._last_success = time.monotonic()
        self._failures_since_success = 0
        self._lone_refusals = 0
        self._faults = 0
        self._outage: str | None = None
        self._ending: Exception | None = None

    def run(self, requests: Iterable[Request]) -> Answers:
        self._requests = iter(requests)
        while self._in_flight or self._waiting or self._peek():
            # What is in flight is paid for, so even a fatal error waits for it.
            if not self._in_flight and (self._ending or self._outage):
                raise self._ending or UnavailableError(self._outage)
            # Each request has a time limit of its own, so waiting for one is no stall.
            activity.beat()
            if ended := self._calls.next_ended(timeout=min(self._launch(), 1.0)):
                self._in_flight -= 1
                if reply := self._settle(*ended):
                    yield ended[0].request, reply
        if self._ending:
            raise self._ending

    def _peek(self) -> Request | None:
        """The next request that has had no attempt. If it cannot be made, those in flight are still waited for."""
        try:
            self._fresh = self._fresh or next(self._requests, None)
        except Exception as error:
            self._ending = self._ending or error
        return self._fresh

    def _launch(self) -> float:
        """Fill the window. Returns the seconds until more could be sent, unless a reply comes first."""
        while self._in_flight < self._window.size and not (self._ending or self._outage):
            now = time.monotonic()
            if now < (free_at := max(self._paused_until, self._meter.free_at)):
                return free_at - now
            if self._waiting and self._waiting[0][0] <= now:
                job = heapq.heappop(self._waiting)[2]
            elif len(self._waiting) < self._most_waiting and (request := self._peek()):
                job, self._fresh = Job(request), None
            else:
                return self._waiting[0][0] - now if self._waiting else math.inf
            if not self._meter.admit(job.request, now):
                return self._out_of_money(job)
            self._calls.start(job)
            self._in_flight += 1
        return math.inf

    def _out_of_money(self, job: Job) -> float:
        """Replies in flight give back most of what they reserved, so it is final only without any."""
        self._wait(job, 0)
        if self._in_flight:
            return math.inf
        limit = self._meter.budget.limit if self._meter.budget else 0
        self._ending = ModelError(
            f"{self._label}: the next request could take the run past its max_cost of {limit:g}. "
            "Raise it and plan again in this run, by clearing plan or with --reuse. Finished replies are kept."
        )
        return 0

    def _settle(self, job: Job, outcome: Reply | Fault) -> Reply | None:
        """The job's final reply, or None if it waits for another attempt."""
        if isinstance(outcome, Fault):
            self._meter.settle(job.request, (0, 0) if outcome.answered else None, time.monotonic())
            self._faults += 1
            if self._faults <= _FIRST_FAULTS_LOGGED and outcome.kind is Kind.TRANSIENT:
                log.info("%s, %s: %s", self._label, job.request.name, outcome)
            return self._handle(job, outcome)
        used = None if outcome.prompt_tokens is None else (outcome.prompt_tokens, outcome.reply_tokens or 0)
        self._meter.settle(job.request, used, time.monotonic())
        self._window.succeeded()
        self._heard_from_server()
        return outcome

    def _heard_from_server(self) -> None:
        self._last_success = time.monotonic()
        self._failures_since_success = self._lone_refusals = 0
        self._outage = None

    def _handle(self, job: Job, fault: Fault) -> Reply | None:
        match fault.kind:
            case Kind.FATAL:
                self._ending = self._ending or ModelError(f"{self._label}: {fault}")
                return Reply(error=str(fault), retryable=False)
            case Kind.REJECTED:
                self._heard_from_server()
                return Reply(error=str(fault), retryable=False)
            case Kind.FILTERED:
                self._heard_from_server()
                return Reply(refused=True, prompt_tokens=0, reply_tokens=0)
            case Kind.THROTTLED:
                return self._slow_down(job, fault)
            case Kind.TRANSIENT:
                return self._try_again(job, fault)

    def _try_again(self, job: Job, fault: Fault) -> Reply | None:
        self._failures_since_success += 1
        silence = time.monotonic() - self._last_success
        if silence >= PATIENCE_SECONDS and self._failures_since_success >= _FAILURES_OF_AN_OUTAGE:
            # Only a suspicion while requests are in flight: one slow success lifts it.
            self._outage = f"{self._label}: the endpoint has answered nothing for {silence:.0f} s. Last error: {fault}"
        job.failures += 1
        if job.failures > self._retries:
            return Reply(error=f"{fault} ({job.failures} attempt{'s' * (job.failures > 1)})")
        self._wait(job, max(fault.retry_after, _backoff(job.failures - 1) * random.uniform(0.5, 1)))
        return None

    def _slow_down(self, job: Job, fault: Fault) -> Reply | None:
        """A refusal beside other requests is congestion, which costs no attempt. A lone one pauses all."""
        self._window.refused(self._in_flight)
        if fault.retry_after > _LONGEST_RETRY_AFTER_SECONDS:
            self._outage = f"{self._label}: the server asks for a wait of {fault.retry_after:.0f} s. {fault}"
        elif not self._in_flight:
            self._lone_refusals += 1
            if self._lone_refusals > self._retries:
                self._outage = f"{self._label}: the server refused even one request at a time. Last error: {fault}"
            # Five such pauses outlast a limit that is counted by the minute.
            self._paused_until = time.monotonic() + max(fault.retry_after, _backoff(self._lone_refusals + 1))
        job.refusals += 1
        if job.refusals > max(_MOST_REFUSALS, self._retries):
            return Reply(error=f"{fault} (refused {job.refusals} times)")
        self._wait(job, max(fault.retry_after, FIRST_BACKOFF_SECONDS))
        return None

    def _wait(self, job: Job, seconds: float) -> None:
        due = time.monotonic() + min(seconds, _LONGEST_RETRY_AFTER_SECONDS)
        heapq.heappush(self._waiting, (due, next(self._order), job))


def _backoff(doublings: int) -> float:
    return min(FIRST_BACKOFF_SECONDS * 2.0**doublings, _LONGEST_BACKOFF_SECONDS)
