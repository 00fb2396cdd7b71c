import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_compass import CompassError
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.hooks import access_for
from airflow_compass.spec import load_spec
from airflow_compass.stages.infer import infer_shard
from airflow_compass.stages.plan import plan_run
from airflow_compass.store import WorkDir
from tests.support.servers import completion

# Each reply has 10 prompt tokens and 5 reply tokens, so it costs 0.02.
PRICED = {"prices": {"input": 1000, "output": 2000}, "generation": {"max_tokens": 5}}


@pytest.fixture
def server(scripted):
    return scripted(lambda call: completion("4"))


def test_cost_is_shown_for_each_sample_and_with_what_the_cache_saved(project, server):
    project.run(models=[server.model(**PRICED)], datasets=[project.sums(4)])
    result = project.run(models=[server.model(**PRICED)], datasets=[project.sums(10)])
    [usage] = result.summary["usage"]
    assert usage.pop("mean_seconds") > 0
    counts = {"model": "api", "replies": 6, "cached_replies": 4, "prompt_tokens": 60, "reply_tokens": 30}
    assert usage == counts | {"cost": 0.12, "saved": 0.08, "served_models": [], "system_fingerprints": []}
    assert "0.12" in result.out
    assert '"latency": ' in project.compass("samples", project.work_dir).out
    assert {sample["cost"] for sample in project.samples()} == {0.02}


def test_max_cost_holds_across_retries_and_stops_cleanly(project, server):
    spec = {"models": [server.model(**PRICED)], "datasets": [project.sums(100, prompt="{question}")]}
    first = project.run(**spec, max_cost=1)
    assert (first.status, first.row()["score"]) == (1, None)
    assert "max_cost of 1" in first.err
    paid = len(server.calls)
    assert 0.9 < 0.02 * paid <= 1
    assert (project.run("-r", **spec, max_cost=1).status, len(server.calls)) == (1, paid)
    assert (project.run("-r", **spec, max_cost=3).status, len(server.calls)) == (0, 100)


def test_max_cost_holds_for_shards_that_run_at_once(project, server):
    spec = project.spec(
        models=[server.model(**PRICED)], datasets=[project.sums(400)], sharding={"per_model": 4}, max_cost=3
    )
    run = WorkDir(project.work_dir).new_run()
    plan = plan_run(load_spec(spec), run, BackendPool(access_for))

    def infer(shard):
        with contextlib.suppress(CompassError):
            infer_shard(run, plan, shard, BackendPool(access_for))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(infer, plan.shards))
    assert 0 < 0.02 * len(server.calls) <= 3


def test_max_cost_needs_prices(project, server):
    assert (
        "max_cost needs its prices" in project.run(models=[server.model()], datasets=[project.sums()], max_cost=1).err
    )


@pytest.mark.parametrize(("revision", "flags"), [("1", []), (None, ["--reuse"])])
def test_a_dry_run_shows_the_cached_share_and_leaves_only_the_spec(project, server, revision, flags):
    models = [server.model(**PRICED, revision=revision)]
    project.run(models=models, datasets=[project.sums(4)])
    before = set(project.work_dir.rglob("*"))
    result = project.run("--dry-run", *flags, models=models, datasets=[project.sums(10)])
    *counts, max_cost = result.out.splitlines()[1].split()
    assert (result.status, counts) == (0, ["api", "sums", "10", "4", "(40%)", "6"])
    assert float(max_cost) >= 6 * 0.02
    after = set(project.work_dir.rglob("*"))
    [snapshot] = [path for path in after - before if path.is_file() and path.stat().st_size]
    assert (len(server.calls), snapshot.name, before - after) == (4, "spec.yaml", set())
    assert len(project.samples()) == 4
