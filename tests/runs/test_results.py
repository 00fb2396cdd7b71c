"""A run's summary: its shape, its intervals, and what it makes of failed or missing samples."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import airflow_compass
from airflow_compass.results.reader import RunReader
from airflow_compass.stages.summarize import summarize_run
from airflow_compass.stats import Mean
from airflow_compass.store import find_run


@pytest.fixture
def score_replies(project):
    """Run recorded replies against a dataset whose every answer is 1. None stands for a reply that failed."""

    def run(responses, dataset=None, **spec):
        rows = [{"question": f"q{number}", "answer": 1} for number in range(len(responses))]
        quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, **(dataset or {})}
        return project.run(models=[project.recorded(responses)], datasets=[quiz], **spec)

    return run


def test_the_summary_and_samples_have_their_published_shape(project, score_replies):
    result = score_replies(["1", "2", "no idea"])
    assert result.summary.items() >= {"format": 1, "run": result.folder.name, "complete": True}.items()
    expected_row = {
        "model": "recorded",
        "dataset": "quiz",
        "subset": None,
        "method": "gen",
        "metric": "accuracy",
        "primary": True,
        "higher_is_better": True,
        "score": 100 / 3,
        "samples": 3,
        "repeats": 1,
        "unanswered": 1,
        "cut_off": 0,
        "failed": 0,
    }
    assert result.row().items() >= expected_row.items()
    assert [(line["extracted"], line["score"], line["status"]) for line in project.samples()] == [
        ("1", 1, "correct"),
        ("2", 0, "wrong"),
        (None, 0, "unanswered"),
    ]
    assert "33.33" in result.out
    assert project.compass("summary", project.work_dir).out == result.out
    assert airflow_compass.run(project.folder / "spec.yaml")["rows"] == result.summary["rows"]


@given(st.integers(1, 300), st.floats(0, 1))
def test_the_interval_of_right_and_wrong_is_wilsons(count, share):
    right = round(count * share)
    mean = Mean()
    mean.add(1, times=right)
    mean.add(0, times=count - right)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert mean.interval() == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-6)


def test_repeats_that_agree_do_not_narrow_the_interval(project, fake_llm):
    datasets = [project.sums(), project.sums() | {"name": "again", "repeats": 4}]
    result = project.run(models=[fake_llm().model(generation={"temperature": 0})], datasets=datasets)
    assert result.row(dataset="again")["low"] == result.row(dataset="sums")["low"]


def test_a_total_averages_samples_not_subsets(project):
    rows = [{"question": f"q{number}", "answer": 1, "part": part} for number, part in enumerate("abbb")]
    lines = [{"dataset": "quiz", "subset": "a", "index": 0, "response": "1"}]
    lines += [{"dataset": "quiz", "subset": "b", "index": index, "response": "2"} for index in range(3)]
    model = {"name": "m", "backend": "recorded", "model": project.jsonl("replies.jsonl", lines).name}
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "part"}
    result = project.run(models=[model], datasets=[quiz])
    assert [(row["subset"], row["score"]) for row in result.summary["rows"]] == [(None, 25), ("a", 100), ("b", 0)]


def test_the_protocol_follows_samples_prompt_and_scorer_but_not_the_model(score_replies):
    protocol = score_replies(["1", "1"]).row()["protocol"]
    assert score_replies(["2", "2"]).row()["protocol"] == protocol
    for change in ({"limit": 1}, {"prompt": "{question}"}, {"scorer": "exact"}, {"shots": 1}):
        assert score_replies(["1", "1"], change).row()["protocol"] != protocol


def test_allowed_failures_give_a_flagged_score_whose_interval_allows_for_them(score_replies):
    responses = ["1"] * 6 + ["2"] * 2 + [None] * 2
    assert score_replies(responses, allow_failed=0.19).row()["score"] is None
    result = score_replies(responses, allow_failed=0.2)
    row = result.row()
    assert (result.status, row["score"], row["failed"], row["flagged"]) == (0, 75, 2, True)
    assert row["low"] == pytest.approx(100 * binomtest(6, 10).proportion_ci(method="wilson").low)
    assert row["high"] == pytest.approx(100 * binomtest(8, 10).proportion_ci(method="wilson").high)
    assert "75.00*" in result.out


def test_failures_add_up_across_shards(score_replies):
    result = score_replies(["1", None, "1", None], allow_failed=0.25, sharding={"max_samples": 2})
    assert (result.status, len(result.summary["incomplete_shards"])) == (1, 2)


@pytest.mark.parametrize(
    ("responses", "bounds", "status"),
    [
        (["1"] * 57 + ["2"] * 43, {"min_score": 57}, 0),
        (["1"] * 56 + ["2"] * 44, {"min_score": 57}, 3),
        (["1", "2"], {"max_score": 49}, 3),
        (["1"] * 9 + [None], {"min_score": 95}, 3),
        (["2"] * 9 + [None], {"max_score": 5}, 3),
        (["1"] * 8 + [None] * 2, {"min_score": 0}, 1),
    ],
)
def test_gates_take_the_less_favourable_side_and_never_pass_the_unknown(score_replies, responses, bounds, status):
    result = score_replies(responses, allow_failed=0.1, gates=[{"model": "recorded", **bounds}])
    assert result.status == status
    assert json.loads((result.folder / "summary/gate.json").read_text())["verdict"] == ("fail" if status else "pass")


def drop_last(lines):
    return lines[:-1]


def replace_last_with_a_duplicate(lines):
    return [*lines[:-1], lines[-2]]


def edit_verdicts(file, edit):
    lines = gzip.decompress(file.read_bytes()).splitlines(keepends=True)
    file.write_bytes(gzip.compress(b"".join(edit(lines))))


@pytest.mark.parametrize("edit", [drop_last, replace_last_with_a_duplicate])
def test_a_missing_or_doubled_verdict_is_named(project, score_replies, edit):
    [file] = score_replies(["1", "1", "2"]).folder.rglob("verdicts.*")
    edit_verdicts(file, edit)
    summary = summarize_run(RunReader(find_run(str(project.work_dir))))
    assert summary.rows[0].score is None
    assert "quiz #2" in summary.incomplete_shards[0].problem


def test_a_shard_with_bad_verdicts_adds_nothing_and_the_others_count_once(score_replies):
    result = score_replies(["no idea"] * 9, sharding={"max_samples": 3})
    run = find_run(str(result.folder))
    middle = run.plan().shards[1]
    edit_verdicts(result.folder / f"shards/{middle.id}/verdicts.jsonl.gz", drop_last)
    summary = summarize_run(RunReader(run))
    assert [problem.shard for problem in summary.incomplete_shards] == [middle.id]
    assert (summary.rows[0].unanswered, summary.rows[0].missing) == (6, 3)


def test_a_run_from_a_newer_release_is_refused_by_name(project, score_replies):
    plan = score_replies(["1"]).folder / "configs/plan.json"
    plan.write_text(plan.read_text().replace('"format": 1', '"format": 99', 1))
    assert "newer airflow-compass" in project.compass("samples", project.work_dir).err


def test_markup_stays_text_in_the_report(project, score_replies):
    project.write("scorer.py", "def score(response, reference, row):\n    return {'<script>x</script>': 1.0}\n")
    page = (score_replies(["1"], {"scorer": "scorer.py:score"}).folder / "summary/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_compass_samples_suggests_the_nearest_model_name(project, score_replies):
    score_replies(["1"])
    result = project.compass("samples", project.work_dir, "--model", "recordd")
    assert result.status == 2
    assert "Did you mean 'recorded'?" in result.err
