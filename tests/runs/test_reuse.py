"""Nothing is paid for twice, and nothing stale is reused."""

import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import airflow_compass
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.hooks import access_for
from airflow_compass.results.reader import RunReader
from airflow_compass.spec import load_spec
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.infer import infer_shard
from airflow_compass.stages.plan import plan_run
from airflow_compass.stages.summarize import summarize_run
from airflow_compass.store import WorkDir
from tests.support.project import wait_until

pytestmark = pytest.mark.usefixtures("short_waits")


@pytest.fixture
def server(fake_llm):
    return fake_llm()


@pytest.fixture
def paid_replies(project, server):
    """Run a spec, and return how many replies the server had to give."""

    def run(*datasets, flags=(), seed=0, **model):
        before = server.stats["completions"]
        result = project.run(*flags, models=[server.model(**model)], datasets=list(datasets), seed=seed)
        assert result.status == 0, result.err
        return server.stats["completions"] - before

    return run


def test_only_what_is_new_is_asked(project, paid_replies):
    sums = project.sums(20, limit=10)
    assert paid_replies(sums) == 10
    assert paid_replies(sums) == 0
    assert paid_replies(sums, project.sums(5, "others")) == 5
    assert paid_replies(sums | {"limit": 16}) == 6
    assert paid_replies(sums | {"repeats": 2, "generation": {"temperature": 0}}) == 10
    assert paid_replies(sums | {"name": "renamed"}, name="renamed", concurrency=3) == 0
    assert paid_replies(sums | {"limit": None}) == 4
    assert paid_replies(sums, seed=1) == 0


@pytest.mark.parametrize("prompt", [None, "{question}"])
def test_a_changed_scorer_makes_no_model_call(project, paid_replies, prompt):
    sums = project.sums(prompt=prompt)
    project.write("scorer.py", "def half(response, reference, row):\n    return 0.5\n")
    paid_replies(sums)
    for scorer, score in (("exact", 0), ("scorer.py:half", 0.5), ({"number": {"tolerance": 1}}, 1)):
        assert paid_replies(sums | {"scorer": scorer}) == 0
        assert {sample["score"] for sample in project.samples()} == {score}


@pytest.mark.parametrize(
    "change",
    [
        {"revision": "2"},
        {"model": "another"},
        {"generation": {"temperature": 0.1}},
        {"generation": {"max_tokens": 7}},
        {"generation": {"stop": ["."]}},
        {"options": {"extra_body": {"min_p": 0.1}}},
    ],
)
def test_a_changed_setting_misses_the_cache(project, paid_replies, change):
    paid_replies(project.sums())
    assert paid_replies(project.sums(), **change) == 10


def test_an_edited_row_is_asked_again_even_within_the_run(project, paid_replies):
    sums = project.sums()
    file = project.folder / "sums.jsonl"
    paid_replies(sums)
    file.write_text(file.read_text().replace("is 3 + 4", "is 30 + 4"))
    assert paid_replies(sums, flags=["--reuse"]) == 1
    assert [sample["index"] for sample in project.samples("--status", "wrong")] == [3]


def test_without_a_revision_replies_are_reused_only_within_the_run(project, paid_replies, server):
    assert paid_replies(project.sums(), revision=None) == 10
    assert paid_replies(project.sums(12), revision=None, flags=["--reuse"]) == 2
    server.restart("--offset", 1)
    result = project.run(models=[server.model(revision=None)], datasets=[project.sums()])
    assert result.row()["score"] == 0
    assert "reused only within this run" in result.err


def test_a_rerun_sends_exactly_the_requests_that_failed(project, fake_llm):
    server = fake_llm("--poison", "POISON")
    spec = {"models": [server.model()], "datasets": [project.sums(20, marked=[2, 7, 9]), project.sums(5, "fine")]}
    first = project.run(**spec)
    assert (first.status, first.summary["complete"], first.row()["score"]) == (1, False, None)
    assert first.row(dataset="fine")["score"] == 100
    assert [shard["label"] for shard in first.summary["incomplete_shards"]] == ["api / sums / 1 of 1"]
    assert [sample["index"] for sample in project.samples("--status", "failed")] == [2, 7, 9]
    server.restart()
    second = project.run("--reuse", **spec)
    assert (second.status, second.folder, second.row()["score"]) == (0, first.folder, 100)
    assert server.stats["requests"] == 3


def test_after_kill_9_only_the_requests_in_flight_are_repeated(project, fake_llm):
    server = fake_llm("--latency", 0.05)
    spec = project.spec(models=[server.model(concurrency=8)], datasets=[project.sums(400)])
    for progress in (100, 250):
        with subprocess.Popen([sys.executable, "-m", "airflow_compass", "run", spec]) as process:
            wait_until(lambda progress=progress: server.stats["completions"] > progress, pause=0.01)
            process.send_signal(signal.SIGKILL)
        # As if it had died in the middle of a write.
        for journal in project.work_dir.rglob("*.journal"):
            journal.write_bytes(journal.read_bytes() + b'0123 {"text": "The ans')
    assert project.compass("run", spec).status == 0
    assert server.stats["repeats"] <= 2 * 8
    uninterrupted = project.compass("run", spec, "-w", project.folder / "uninterrupted")
    assert project.samples() == project.samples(run=uninterrupted.folder)


def test_sigterm_saves_what_is_finished(project, fake_llm):
    server = fake_llm("--latency", 0.05)
    spec = project.spec(models=[server.model(concurrency=4, revision=None)], datasets=[project.sums(200)])
    with subprocess.Popen([sys.executable, "-m", "airflow_compass", "run", spec], stderr=subprocess.PIPE) as process:
        wait_until(lambda: server.stats["completions"] > 50, pause=0.01)
        process.terminate()
        _, stderr = process.communicate()
    assert b"Traceback" not in stderr
    assert process.returncode == 130
    assert project.compass("run", spec, "--reuse").status == 0
    assert server.stats["repeats"] <= 4


@pytest.mark.parametrize(
    ("sharding", "shards"), [({"max_samples": 5}, 7), ({"per_model": 7}, 7), ({"per_model": 1}, 1)]
)
def test_sharding_changes_no_sample_and_no_score(project, server, sharding, shards):
    rows = [
        {"question": f"{number} + 1", "answer": number + number % 3, "kind": "b" if number % 2 else "a"}
        for number in range(23)
    ]
    datasets = [
        {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "kind", "shots": 2},
        project.sums(8, repeats=2, generation={"temperature": 0.7}),
    ]
    whole = project.run("-w", project.folder / "whole", models=[server.model()], datasets=datasets)
    sharded = project.run(models=[server.model()], datasets=datasets, sharding=sharding)
    assert len(list((sharded.folder / "shards").iterdir())) == shards
    assert sharded.summary["rows"] == whole.summary["rows"]
    assert project.samples() == project.samples(run=whole.folder)


def test_a_model_added_at_the_front_of_the_list_gets_no_other_models_replies(project, server, fake_llm):
    project.run(models=[server.model()], datasets=[project.sums()])
    result = project.run("-r", models=[fake_llm("--offset", 1).model("new"), server.model()], datasets=[project.sums()])
    assert (result.row(model="new")["score"], result.row(model="api")["score"]) == (0, 100)
    assert server.stats["completions"] == 10


def test_two_writers_of_one_shard_leave_one_valid_result(project, fake_llm):
    spec = load_spec(project.spec(models=[fake_llm("--latency", 0.01).model()], datasets=[project.sums(60)]))
    run = WorkDir(project.work_dir).new_run()
    plan = plan_run(spec, run, BackendPool(access_for))
    shard = plan.shards[0]
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(infer_shard, run, plan, shard, BackendPool(access_for)) for _ in range(2)]
    for writer in writers:
        writer.result()
    evaluate_shard(run, plan, shard)
    assert summarize_run(RunReader(run)).rows[0].score == 100


def test_a_finished_run_opens_without_the_cache_and_damage_only_causes_misses(project, paid_replies):
    paid_replies(project.sums())
    before = project.samples()
    for segment in (project.work_dir / ".cache").rglob("*.gz"):
        segment.write_bytes(segment.read_bytes()[:100])
    assert project.samples() == before
    assert paid_replies(project.sums()) == 10


def test_two_work_dirs_in_an_object_store_share_a_cache(project, server):
    root = f"memory://{uuid.uuid4().hex}"
    spec = project.spec(models=[server.model()], datasets=[project.sums()], cache_dir=f"{root}/cache")
    for work_dir in ("one", "two"):
        assert airflow_compass.run(spec, work_dir=f"{root}/{work_dir}")["rows"][0]["score"] == 100
    assert server.stats["completions"] == 10
    assert len(project.samples(run=f"{root}/two")) == 10


def test_runs_that_start_together_get_folders_of_their_own(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(WorkDir(tmp_path).new_run) for _ in range(8)]
    assert len({run.result().name for run in runs}) == 8


def test_an_optional_model_that_cannot_even_be_planned_fails_no_other(project, server):
    missing_model = {"name": "gone", "backend": "recorded", "model": "nowhere.jsonl", "optional": True}
    gates = [{"model": "api", "min_score": 90}]
    result = project.run(models=[missing_model, server.model()], datasets=[project.sums()], gates=gates)
    assert (result.status, result.row(model="gone")["score"], result.row(model="api")["score"]) == (0, None, 100)
    assert "nowhere.jsonl" in result.summary["incomplete_shards"][0]["problem"]
