"""A model's limits hold for the whole run, and belong to the shards that are asking it."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.errors import StoreError
from airflow_compass.hooks import access_for
from airflow_compass.spec import ModelSpec, load_spec
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.infer import infer_shard
from airflow_compass.stages.plan import plan_run
from airflow_compass.store import Location, RunFolder, WorkDir, server_share
from airflow_compass.store.server_share import ServerShare
from tests.support.project import wait_until
from tests.support.servers import completion


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr(server_share, "LOOK_SECONDS", 0.04)


@pytest.fixture
def share(tmp_path):
    def make(**limits):
        return ServerShare(RunFolder(Location.of(tmp_path)), ModelSpec(name="m", backend="b", model="m", **limits))

    return make


def free_slots(share):
    count = 0
    while share.acquire():
        count += 1
    for _ in range(count):
        share.release()
    return count


class Gauge:
    def __init__(self):
        self._lock = threading.Lock()
        self._now = self.peak = 0

    @contextlib.contextmanager
    def request(self):
        with self._lock:
            self._now += 1
            self.peak = max(self.peak, self._now)
        yield
        with self._lock:
            self._now -= 1


@pytest.mark.parametrize(("limit", "shards"), [(2, 5), (7, 3)])
def test_a_model_and_a_judge_never_see_more_than_the_limit(project, scripted, limit, shards):
    def start_server(gauge, text):
        def respond(call):
            with gauge.request():
                time.sleep(0.03)
            return completion(text)

        return scripted(respond)

    model, judge = Gauge(), Gauge()
    spec = project.spec(
        models=[start_server(model, "4").model(max_in_flight=limit)],
        judge=start_server(judge, "Grade: A").model("judge", max_in_flight=limit),
        datasets=[project.sums(20 * limit, scorer="judge")],
        sharding={"per_model": shards},
    )
    run = WorkDir(project.work_dir).new_run()
    plan = plan_run(load_spec(spec), run, BackendPool(access_for))

    def work(shard):
        infer_shard(run, plan, shard, BackendPool(access_for))
        evaluate_shard(run, plan, shard, BackendPool(access_for))

    with ThreadPoolExecutor(shards) as pool:
        list(pool.map(work, plan.shards))
    assert (model.peak, judge.peak) == (limit, limit)


def test_the_limit_holds_while_shards_come_and_go(share):
    gauge = Gauge()

    def work(seed):
        generator = random.Random(seed)
        for _ in range(3):
            time.sleep(generator.uniform(0, 0.05))
            with share(max_in_flight=5) as part:
                for _ in range(generator.randrange(1, 6)):
                    wait_until(part.acquire, pause=0.005)
                    with contextlib.ExitStack() as requests:
                        while True:
                            requests.callback(part.release)
                            requests.enter_context(gauge.request())
                            if not part.acquire():
                                break
                        time.sleep(generator.uniform(0, 0.06))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert gauge.peak == 5


def test_a_lone_shard_has_everything_and_gets_it_back(share):
    limits = {"max_in_flight": 8, "requests_per_minute": 60}
    with share(**limits) as first:
        assert (free_slots(first), first.rate) == (8, 1)
        with share(**limits) as second:
            wait_until(lambda: (free_slots(second), second.rate) == (4, 0.5))
            assert (free_slots(first), first.rate) == (4, 0.5)
            second.note_demand(has_more=False)
            wait_until(lambda: free_slots(first) == 7)
        wait_until(lambda: (free_slots(first), first.rate) == (8, 1))


def test_slots_pass_on_only_when_their_requests_have_ended(share):
    with share(max_in_flight=4) as first:
        assert all(first.acquire() for _ in range(4))
        with share(max_in_flight=4) as second:
            time.sleep(0.3)
            assert free_slots(second) == 0
            first.release()
            wait_until(lambda: free_slots(second) == 1)
            assert free_slots(first) == 0


@pytest.mark.parametrize("may_delete", [True, False])
def test_the_part_of_a_shard_that_was_cut_off_comes_back(share, monkeypatch, may_delete):
    for name, seconds in (("RENEWAL_SECONDS", 0.1), ("LEASE_SECONDS", 0.6), ("DEAD_SECONDS", 0.9)):
        monkeypatch.setattr(server_share, name, seconds)
    if not may_delete:
        monkeypatch.setattr(Location, "remove_file", lambda file: False)
    is_back = threading.Event()
    with share(max_in_flight=4) as cut_off:
        names = Location.names

        def hang_on_its_thread(folder):
            if threading.current_thread() is cut_off._thread:
                is_back.wait()
            return names(folder)

        monkeypatch.setattr(Location, "names", hang_on_its_thread)
        with share(max_in_flight=4) as other:
            wait_until(lambda: free_slots(other) == 4)
            assert free_slots(cut_off) == 0
            is_back.set()
            wait_until(lambda: free_slots(cut_off) == 2)
            assert free_slots(other) <= 2
        wait_until(lambda: free_slots(cut_off) == 4)


def test_a_store_that_stays_down_ends_the_asking(share, monkeypatch):
    def fail(folder):
        raise StoreError("The store is down.")

    with share(max_in_flight=4) as part:
        monkeypatch.setattr(Location, "names", fail)
        with pytest.raises(StoreError, match="down"):
            wait_until(lambda: not free_slots(part))
