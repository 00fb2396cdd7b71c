"""How many requests a faulty or crowded server costs, and how they are paced. The timings are in benchmarks/."""

import itertools
import time

import pytest

from airflow_compass.backends.api import dispatch
from airflow_compass.backends.api.errors import ApiError, ErrorKind, error_from_response
from airflow_compass.backends.meter import Charge, Meter
from airflow_compass.errors import UnavailableError
from airflow_compass.records import Decoding, Preamble, Reply, Request, SampleName
from airflow_compass.spec import ModelSpec


def test_a_server_with_room_for_16_requests_has_to_refuse_under_a_tenth(project, fake_llm):
    server = fake_llm("--capacity", 16, "--latency", 0.04, "--sigma", 0.5)
    assert project.run(models=[server.model(concurrency=64)], datasets=[project.sums(2000)]).row()["score"] == 100
    assert server.stats["rate_limited"] < 0.1 * server.stats["requests"]
    assert server.stats["repeats"] == 0


def test_no_answer_is_bought_twice_despite_transient_faults(project, fake_llm):
    server = fake_llm("--fail-rate", 0.05)
    assert project.run(models=[server.model(concurrency=64)], datasets=[project.sums(2000)]).row()["score"] == 100
    stats = server.stats
    assert (stats["completions"], stats["repeats"]) == (2000, 0)
    assert min(stats["dropped"], stats["transient_errors"]) > 20


@pytest.mark.usefixtures("short_waits")
def test_requests_that_always_fail_block_the_score_unless_allowed_and_are_sent_again_alone(project, fake_llm):
    server = fake_llm("--poison", "POISON")
    marked = range(0, 2000, 100)
    spec = {"models": [server.model(concurrency=64)], "datasets": [project.sums(2000, marked=marked)]}
    result = project.run(**spec)
    assert (result.status, result.row()["score"]) == (1, None)
    assert [sample["index"] for sample in project.samples("--status", "failed")] == list(marked)

    allowed = project.run(**spec, allow_failed=0.02)
    assert (allowed.status, allowed.row()["score"], allowed.row()["flagged"]) == (0, 100, True)

    server.restart()
    assert (project.run(**spec).status, server.stats["requests"]) == (0, 20)


def test_the_requests_in_flight_span_datasets_and_never_exceed_the_concurrency(project, fake_llm):
    server = fake_llm("--latency", 1, "--sigma", 0)
    datasets = [project.sums(3, "a" * length) for length in range(1, 5)]
    project.run(models=[server.model(concurrency=8)], datasets=datasets, sharding={"per_model": 1})
    assert server.stats["peak_in_flight"] == 8


class FakeClock:
    """Takes the place of the module `time`. It advances only while the dispatcher waits."""

    START = 1000.0

    def __init__(self):
        self.elapsed = 0.0

    def monotonic(self):
        return self.START + self.elapsed


class InstantCalls:
    """Each call ends at once: with the next of `faults`, and once those are used up with a reply of 100 tokens."""

    def __init__(self, clock, faults):
        self.send_times = []
        self._clock = clock
        self._faults = iter(faults)
        self._ended = []

    def start(self, call):
        self.send_times.append(round(self._clock.elapsed, 3))
        outcome = next(self._faults, Reply(prompt_tokens=50, reply_tokens=50))
        if isinstance(outcome, Reply):
            call.charges.append(Charge.of(outcome))
        self._ended.append((call, outcome))

    def has_ended_call(self):
        return bool(self._ended)

    def next_ended(self, timeout):
        if self._ended:
            return self._ended.pop(0)
        self._clock.elapsed += timeout + 1e-9
        return None


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(dispatch, "time", clock)
    return clock


class FixedShare:
    def __init__(self, rate):
        self.rate = rate

    def acquire(self):
        return True

    def release(self):
        pass

    def note_demand(self, *, has_more):
        pass


def send_times(clock, *, requests, faults=(), rate_share=1.0, can_keep_more=lambda: True, **model_keys):
    """Dispatch a number of requests, and return the second at which each attempt was sent."""
    calls = InstantCalls(clock, faults)
    model = ModelSpec(name="m", backend="b", model="m", **model_keys)
    dispatcher = dispatch.Dispatcher(
        calls, "m", model, Meter(model, FixedShare(rate_share), can_keep_more=can_keep_more)
    )
    messages, decoding = [{"role": "user", "content": "q"}], Decoding(max_tokens=500)
    names = [SampleName("d", None, index, 0) for index in range(requests)]
    list(dispatcher.run([Request(name, Preamble(), messages, decoding=decoding) for name in names]))
    return calls.send_times


def test_requests_are_spaced_out_to_meet_the_request_rate(clock):
    assert send_times(clock, requests=4, requests_per_minute=120) == [0, 0.5, 1, 1.5]


def test_a_share_of_the_token_rate_counts_the_tokens_that_were_really_used(clock):
    assert send_times(clock, requests=3, rate_share=0.5, tokens_per_minute=6000) == [0, 2, 4]


def test_retry_after_holds_every_request(clock):
    refusal = error_from_response(429, "", {"retry-after": "20"})
    assert send_times(clock, requests=2, faults=[refusal], concurrency=1) == [0, 20, 20]


def test_a_dead_endpoint_ends_the_shard_within_about_a_minute(clock):
    endless_faults = itertools.repeat(ApiError(ErrorKind.TRANSIENT, "refused"))
    with pytest.raises(UnavailableError, match="answered nothing"):
        send_times(clock, requests=20_000, faults=endless_faults, concurrency=64)
    assert 45 <= clock.elapsed < 70


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"retry-after-ms": "1500"}, 1.5), ({"retry-after": "soon"}, 0), ({"retry-after": "-3"}, 0)],
)
def test_retry_after_is_read_in_milliseconds_and_ignored_if_it_is_nonsense(headers, seconds):
    assert error_from_response(429, "", headers).retry_after == seconds


def test_retry_after_may_be_a_date():
    in_ten_minutes = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 600))
    assert 500 < error_from_response(429, "", {"retry-after": in_ten_minutes}).retry_after <= 600


def test_not_even_a_retry_is_sent_while_the_store_is_down(clock):
    fault = ApiError(ErrorKind.TRANSIENT, "Try again.")
    first, retry = send_times(clock, requests=1, faults=[fault], can_keep_more=lambda: not 0 < clock.elapsed < 30)
    assert (first, round(retry)) == (0, 30)
