import pytest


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
