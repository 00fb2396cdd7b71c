"""Replies or verdicts of two served models make no score."""

import pytest

from airflow_compass import Leaderboard
from tests.support.quizzes import decision_of
from tests.support.servers import completion

BOTH_NAMES = "more than one served model: 'v1'"


@pytest.fixture
def served(scripted):
    """Start a server that gives this reply, and adds to it the fields that `fields_for(last message)` returns."""

    def start(fields_for, reply="4"):
        def respond(call):
            response = completion(reply)
            response.body |= fields_for(call.body["messages"][-1]["content"])
            return response

        return scripted(respond)

    return start


def changes_at(word):
    return lambda prompt: {"model": "v2" if word in prompt else "v1"}


def assert_no_score(project, result):
    assert (result.status, result.summary["complete"]) == (1, False)
    assert {row["score"] for row in result.summary["rows"]} == {None}
    assert all(words in result.err for words in (BOTH_NAMES, "'v2'", "change its revision"))
    assert not list(result.folder.glob("results/*/*.json"))
    assert Leaderboard(str(project.work_dir)).table().empty


def test_a_change_between_two_shards_gives_no_score_and_passes_no_gate(project, served):
    result = project.run(
        models=[served(changes_at("POISON")).model()],
        datasets=[project.sums(4, marked=[2, 3])],
        sharding={"max_samples": 2},
        gates=[{"model": "api", "min_score": 0}],
    )
    assert_no_score(project, result)
    assert decision_of(result)["outcome"] == "held"
    assert result.summary["usage"][0]["served_models"] == ["v1", "v2"]


def test_a_change_between_two_datasets_leaves_neither_a_score(project, served):
    datasets = [project.sums(2, "before"), project.sums(2, "afterwards", marked=[0, 1])]
    groups = {"both": ["before", "afterwards"]}
    model = served(changes_at("POISON")).model()
    assert_no_score(project, project.run(models=[model], datasets=datasets, groups=groups))


def test_cached_replies_count_and_a_new_revision_mends_it(project, served):
    fields = {"model": "v1"}
    server = served(lambda _: fields)
    datasets = [project.sums(2, "before"), project.sums(2, "afterwards")]
    assert project.run(models=[server.model()], datasets=datasets[:1]).status == 0
    fields["model"] = "v2"
    mixed = project.run(models=[server.model()], datasets=datasets)
    assert (mixed.status, {row["score"] for row in mixed.summary["rows"]}) == (1, {None})
    assert project.run(models=[server.model(revision="2")], datasets=datasets).status == 0


def test_a_change_inside_a_conversation_gives_no_score(project, served):
    project.jsonl("talk.jsonl", [{"turns": ["Hello", "And?"], "answer": ["4", "4"]}])
    dataset = {"name": "talk", "path": "talk.jsonl", "messages": "turns", "scorer": "exact"}
    result = project.run(models=[served(changes_at("And?")).model()], datasets=[dataset])
    assert (result.status, result.row()["score"]) == (1, None)
    assert all(name in result.err for name in ("'v1'", "'v2'"))


def test_a_judge_that_changes_gives_no_judged_score(project, served):
    judged = project.sums(4, "quiz", marked=[2, 3], scorer="judge")
    result = project.run(
        models=[served(lambda _: {}).model()],
        datasets=[judged, project.sums(2)],
        judge=served(changes_at("POISON"), reply="Verdict: correct").model("judge"),
        sharding={"max_samples": 2},
    )
    assert (result.status, result.row(dataset="quiz")["score"], result.row(dataset="sums")["score"]) == (1, None, 50)
    assert f"The judge's verdicts come from {BOTH_NAMES}" in result.err


def test_a_win_rate_against_a_baseline_that_changed_is_no_score(project, served):
    result = project.run(
        models=[project.recorded(["5"] * 2, "sums", "new"), served(changes_at("POISON")).model("old")],
        datasets=[project.sums(2, marked=[1], scorer={"pairwise": {"baseline": "old"}})],
        judge=served(lambda _: {}, reply="Verdict: tie").model("judge"),
        sharding={"max_samples": 1},
    )
    assert_no_score(project, result)
    assert "The replies of the baseline old" in result.err


def test_fingerprints_that_vary_and_missing_names_leave_the_score_alone(project, served):
    def fields_for(prompt):
        if "What is 0 " in prompt:
            return {}
        return {"model": "<b>v1", "system_fingerprint": "fp_b" if "POISON" in prompt else "fp_a"}

    result = project.run(models=[served(fields_for).model()], datasets=[project.sums(4, marked=[3])])
    [usage] = result.summary["usage"]
    assert (result.status, usage["served_models"], usage["system_fingerprints"]) == (0, ["<b>v1"], ["fp_a", "fp_b"])
    report = (result.folder / "summary/report.html").read_text()
    assert all(text in report for text in ("&lt;b&gt;v1", "fp_a, fp_b"))
