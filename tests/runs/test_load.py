"""What a faulty or crowded server costs. The timings are in benchmarks/."""

import time

import pytest

from airflow_compass.backends.api import dispatch
from airflow_compass.backends.api.faults import Fault, Kind, http_fault
from airflow_compass.backends.meter import Meter
from airflow_compass.client import limits
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.hooks import access_for
from airflow_compass.records import Decoding, Preamble, Reply, Request, SampleName
from airflow_compass.spec import ModelSpec, load_spec
from airflow_compass.stages.infer import infer_shard
from airflow_compass.stages.plan import plan_run
from airflow_compass.store import WorkDir


def test_a_server_that_takes_16_at_once_refuses_under_a_tenth(project, fake_llm):
    server = fake_llm("--capacity", 16, "--latency", 0.04, "--sigma", 0.5)
    assert project.run(models=[server.model(concurrency=64)], datasets=[project.sums(2000)]).row()["score"] == 100
    assert server.stats["rate_limited"] < 0.1 * server.stats["requests"]
    assert server.stats["repeats"] == 0


def test_transient_faults_cost_no_answer_twice(project, fake_llm):
    server = fake_llm("--fail-rate", 0.05)
    assert project.run(models=[server.model(concurrency=64)], datasets=[project.sums(2000)]).row()["score"] == 100
    stats = server.stats
    assert (stats["completions"], stats["repeats"]) == (2000, 0)
    assert min(stats["dropped"], stats["transient_errors"]) > 20


@pytest.mark.usefixtures("short_waits")
def test_one_in_a_hundred_fails_for_good(project, fake_llm):
    server, marked = fake_llm("--poison", "POISON"), range(0, 2000, 100)
    spec = {"models": [server.model(concurrency=64)], "datasets": [project.sums(2000, marked=marked)]}
    result = project.run(**spec)
    assert (result.status, result.row()["score"]) == (1, None)
    assert [sample["index"] for sample in project.samples("--status", "failed")] == list(marked)
    allowed = project.run(**spec, allow_failed=0.02)
    assert (allowed.status, allowed.row()["score"], allowed.row()["flagged"]) == (0, 100, True)
    server.restart()
    assert (project.run(**spec).status, server.stats["requests"]) == (0, 20)


def test_the_window_spans_datasets_and_never_exceeds_the_concurrency(project, fake_llm):
    server = fake_llm("--latency", 1, "--sigma", 0)
    datasets = [project.sums(3, "a" * length) for length in range(1, 5)]
    project.run(models=[server.model(concurrency=8)], datasets=datasets, sharding={"per_model": 1})
    assert server.stats["peak_in_flight"] == 8


@pytest.fixture
def sent_at(monkeypatch):
    """Dispatches on a clock that only waiting advances. Returns when each attempt was sent."""
    now = [1000.0]
    monkeypatch.setattr(dispatch, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    class Instant:
        def __init__(self, outcomes):
            self.outcomes, self.times, self.ended = iter(outcomes), [], []

        def start(self, job):
            self.times.append(round(now[0] - 1000, 3))
            self.ended.append((job, next(self.outcomes, Reply(prompt_tokens=50, reply_tokens=50))))

        def next_ended(self, timeout):
            if self.ended:
                return self.ended.pop(0)
            now[0] += timeout + 1e-9
            return None

    def run(outcomes, count, share=1.0, **keys):
        calls, spec = Instant(outcomes), ModelSpec(name="m", backend="b", model="m", **keys)
        dispatcher = dispatch.Dispatcher(calls, "m", spec, Meter(spec, share))
        question, decoding = [{"role": "user", "content": "q"}], Decoding(max_tokens=500)
        names = (SampleName("d", None, n, 0) for n in range(count))
        list(dispatcher.run([Request(name, Preamble(), question, decoding=decoding) for name in names]))
        return calls.times

    return run


def test_rates_are_obeyed_and_shared(sent_at):
    assert sent_at([], 4, requests_per_minute=120) == [0, 0.5, 1, 1.5]


def test_a_token_rate_counts_what_was_really_used(sent_at):
    assert sent_at([], 3, share=0.5, tokens_per_minute=6000) == [0, 2, 4]


def test_retry_after_holds_every_request(sent_at):
    assert sent_at([http_fault(429, "", {"retry-after": "20"})], 2, concurrency=1) == [0, 20, 20]


def test_a_dead_endpoint_ends_the_shard_within_a_minute_or_so(sent_at):
    started = dispatch.time.monotonic()
    with pytest.raises(dispatch.UnavailableError, match="answered nothing"):
        sent_at(iter(lambda: Fault(Kind.TRANSIENT, "refused"), None), 20_000, concurrency=64)
    assert 45 <= dispatch.time.monotonic() - started < 70


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"retry-after-ms": "1500"}, 1.5), ({"retry-after": "soon"}, 0), ({"retry-after": "-3"}, 0)],
)
def test_ways_of_writing_retry_after(headers, seconds):
    assert http_fault(429, "", headers).retry_after == seconds
    dated = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 600))
    assert 500 < http_fault(429, "", {"retry-after": dated}).retry_after <= 600


def test_a_rate_is_divided_among_the_shards_that_are_not_done(project, fake_llm, monkeypatch):
    model = fake_llm().model(requests_per_minute=1e6)
    spec = load_spec(project.spec(models=[model], datasets=[project.sums(4)], sharding={"max_samples": 1}))
    run, backends, shares = WorkDir(project.work_dir).new_run(), BackendPool(access_for), []
    monkeypatch.setattr(limits, "Meter", lambda model, share: shares.append(share) or Meter(model, share))
    plan = plan_run(spec, run, backends)
    for shard in plan.shards:
        infer_shard(run, plan, shard, backends)
    assert shares == [1 / 4, 1 / 3, 1 / 2, 1]
