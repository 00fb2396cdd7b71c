"""Pages and commands on a run that has lost a file."""

import json
import shutil

import pytest

from airflow_compass.leaderboard.run_identity import run_id
from airflow_compass.store import find_run
from tests.support.quizzes import run_quiz

MODELS = {"old": "+++-", "new": "+--+"}


def cut(file):
    file.write_bytes(file.read_bytes()[:-10])


@pytest.mark.parametrize("lose", [lambda file: shutil.rmtree(file.parents[1]), cut], ids=["deleted", "cut"])
def test_without_its_samples_a_run_still_shows_its_replies_and_scores(project, open_client, lose):
    run = run_quiz(project, MODELS).folder
    whole = project.samples()
    file = next(run.glob("samples/*/*"))
    lose(file)

    result = project.compass("samples", run)
    lines = [json.loads(line) for line in result.out.splitlines()]
    assert (result.status, lines) == (1, [line | {"reference": None} for line in whole])
    assert result.err.count(str(file)) == 1
    assert f"--reuse {run.name}" in result.err
    comparison = project.compass("compare", run, "old", "new")
    assert (comparison.status, str(file) in comparison.err, "2 got worse" in comparison.out) == (0, True, True)

    client, key = open_client(), run_id(find_run(str(run)))
    for page, articles in (("samples?", 4), ("flips?baseline=old&candidate=new&dataset=quiz&", 2)):
        response = client.get(f"/{page}run={key}")
        assert (response.status_code, response.text.count("<article>")) == (200, articles)
        assert str(file) in response.text

    assert run_quiz(project, MODELS, "--reuse").folder == run
    assert project.samples() == whole


@pytest.mark.parametrize("lose", [lambda file: file.unlink(), cut], ids=["deleted", "cut"])
@pytest.mark.parametrize("name", ["replies.jsonl.gz", "verdicts.jsonl.gz"])
def test_a_shards_lost_file_is_named_and_the_other_shards_are_shown(project, name, lose):
    run = run_quiz(project, MODELS).folder
    file = next(run.rglob(name))
    lose(file)
    samples, comparison = project.compass("samples", run), project.compass("compare", run, "old", "new")
    assert (samples.status, len(samples.out.splitlines()), str(file) in samples.err) == (1, 4, True)
    assert (comparison.status, str(file) in comparison.err) == (1, True)


@pytest.mark.parametrize("name", ["summary/gate.json", "summary/quality.json", "configs/plan.json"])
def test_the_overview_names_a_damaged_file_and_shows_the_scores(project, open_client, name):
    run = run_quiz(project, MODELS, gates=[{"model": "new", "min_score": 10}]).folder
    client, key = open_client(), run_id(find_run(str(run)))
    cut(run / name)
    response = client.get(f"/run?run={key}")
    assert (response.status_code, f"{run / name} is damaged" in response.text) == (200, True)
    assert 'id="scores"' in response.text


@pytest.mark.parametrize("name", ["summary/gate.json", "summary/summary.json"])
def test_the_advice_on_a_damaged_conclusion_mends_it(project, name):
    run = run_quiz(project, MODELS, gates=[{"model": "new", "min_score": 10}]).folder
    cut(run / name)
    result = project.compass("summary", run)
    assert (result.status, str(run / name) in result.err) == (1, True)
    (run / name).unlink()
    project.compass(*result.err.partition("run: compass ")[2].split())
    assert project.compass("summary", run).status == 0


def test_a_run_without_its_plan_says_so(project):
    run = run_quiz(project, MODELS).folder
    (run / "configs/plan.json").unlink()
    assert f"{run}/configs/plan.json is missing" in project.compass("summary", run).err
