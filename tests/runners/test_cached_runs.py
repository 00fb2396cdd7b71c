"""Running shards does no more work than they need."""

from airflow_compass.store import RunFolder


def test_a_fully_cached_run_starts_no_worker_process(project, fake_llm):
    server = fake_llm()
    spec = {"models": [server.model(revision="1")], "datasets": [project.sums(40, scorer="number")]}
    first = project.run("--max-num-workers", 2, **spec)
    second = project.run("--max-num-workers", 2, **spec)
    assert (first.err.count("given to process"), second.err.count("given to process")) == (2, 0)
    assert (second.status, second.summary["rows"], server.stats["completions"]) == (0, first.summary["rows"], 40)
    assert len(list(second.folder.glob("logs/*/*/*.out"))) == 4


def test_the_plan_is_not_read_again_for_each_shard(project, monkeypatch):
    reads = []
    read_plan = RunFolder.plan

    def count_and_read(folder):
        reads.append(folder)
        return read_plan(folder)

    monkeypatch.setattr(RunFolder, "plan", count_and_read)
    spec = {"models": [project.recorded(["4"] * 12, "sums")], "datasets": [project.sums(12)]}
    reads_by_shards = {}
    for shards in (1, 12):
        reads.clear()
        assert project.run(**spec, sharding={"per_dataset": shards}).status == 0
        reads_by_shards[shards] = len(reads)
    assert reads_by_shards[12] == reads_by_shards[1]
