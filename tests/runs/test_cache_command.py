import subprocess
import sys

import psutil
import pytest

from tests.support.processes import family, wait_until_gone
from tests.support.project import wait_until


@pytest.fixture
def filled_cache(project, fake_llm):
    models = [fake_llm().model("one"), fake_llm().model("two")]
    project.run(models=models, datasets=[project.sums(10), project.sums(3, "few")])


def total_replies(result):
    return int(result.out.splitlines()[-1].split()[1])


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.parametrize(
    ("flags", "pruned"),
    [
        (["--model", "one"], 13),
        (["--dataset", "few"], 6),
        (["--model", "two", "--dataset", "sums"], 10),
        (["--older-than", "1h"], 0),
        (["--older-than", "0d"], 26),
    ],
)
def test_prune_deletes_what_its_dry_run_shows(project, flags, pruned):
    assert total_replies(project.compass("cache", "prune", project.work_dir, *flags, "--dry-run")) == pruned
    assert total_replies(project.compass("cache", "size", project.work_dir)) == 26
    assert total_replies(project.compass("cache", "prune", project.work_dir, *flags)) == pruned
    assert total_replies(project.compass("cache", "size", project.work_dir)) == 26 - pruned
    assert len(project.samples()) == 26


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.parametrize(
    ("flags", "message"), [([], "Say what to prune"), (["--model", "onee"], "Did you mean 'one'?")]
)
def test_prune_refuses_to_guess(project, flags, message):
    result = project.compass("cache", "prune", project.work_dir, *flags)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize("in_one_run", [False, True])
def test_pruning_a_model_spares_the_replies_that_another_name_uses(project, fake_llm, in_one_run):
    server = fake_llm()
    shared, own = project.sums(10), project.sums(3, "few")
    candidate, production = server.model("cand"), server.model("prod", datasets=["sums"])
    for models in [[candidate, production]] if in_one_run else [[candidate], [candidate, production]]:
        project.run(models=models, datasets=[shared, own])

    for flags in (["--dry-run"], []):
        result = project.compass("cache", "prune", project.work_dir, "--model", "cand", *flags)
        assert total_replies(result) == 3
        assert "10 replies stay, since another model or dataset uses them too." in result.out
    project.run(models=[production], datasets=[shared])
    assert server.stats["completions"] == 13
    assert total_replies(project.compass("cache", "prune", project.work_dir, "--model", "prod")) == 10
    assert total_replies(project.compass("cache", "size", project.work_dir)) == 0


def test_pruning_a_dataset_spares_the_replies_that_another_dataset_uses(project, fake_llm):
    server, first = fake_llm(), project.sums(10)
    second = first | {"name": "head", "first": 4}
    project.run(models=[server.model()], datasets=[first, second])
    assert total_replies(project.compass("cache", "prune", project.work_dir, "--dataset", "sums")) == 6
    project.run(models=[server.model()], datasets=[second])
    assert server.stats["completions"] == 10


def test_a_preview_makes_nobody_an_owner(project, fake_llm):
    server, dataset = fake_llm(), project.sums(10)
    project.run(models=[server.model("cand")], datasets=[dataset])
    assert project.run("--dry-run", models=[server.model("prod")], datasets=[dataset]).status == 0
    assert total_replies(project.compass("cache", "prune", project.work_dir, "--model", "cand")) == 10


def test_pruning_clears_up_after_a_killed_run(project, fake_llm):
    server = fake_llm("--latency", 0.05)
    spec = project.spec(models=[server.model(concurrency=4)], datasets=[project.sums(2000)])
    with subprocess.Popen([sys.executable, "-m", "airflow_compass", "run", spec]) as process:
        wait_until(lambda: server.stats["completions"] > 20)
        processes = family(psutil.Process(process.pid))
        process.kill()
    wait_until_gone(processes)
    cache = project.work_dir / ".cache"
    [folder] = (cache / "replies").iterdir()
    (folder / ".0123.tmp").write_bytes(b"half a segment")
    assert total_replies(project.compass("cache", "prune", project.work_dir, "--older-than", "0d")) >= 16
    assert [*cache.glob("replies/*/*"), *cache.glob("claims/*/*")] == []
