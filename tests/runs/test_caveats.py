"""Which scores have caveats, where those are shown, and what gates make of cut-off replies."""

import json
import re

import pytest

from airflow_compass.report.notification import Notification
from airflow_compass.report.result import caveats_of_totals, outcome_of
from airflow_compass.store import find_run
from tests.support import tiny
from tests.support.quizzes import decision_of, run_quiz
from tests.support.servers import completion

USERS_LIMIT = {"generation": {"max_tokens": 64}}
FIX = "Raise generation.max_tokens"
REGRESSION = {"model": "new", "baseline": "old", "max_drop": 100, "on_inconclusive": "pass"}


@pytest.fixture
def model(scripted):
    """Return a model whose replies to `project.sums` are given as a string, with a character for each.

    + is right and - is wrong. R is right and then runs on to the limit, C is cut off before its answer, and T is cut
    off while reasoning.
    """

    def start(marks, name="new", **keys):
        def respond(call):
            left, right = map(int, re.search(r"(\d+) \+ (\d+)", call.body["messages"][-1]["content"]).groups())
            return {
                "+": completion(str(left + right)),
                "-": completion("-1"),
                "R": completion(f"The answer is {left + right}. Next question", "length"),
                "C": completion("Let me see", "length"),
                "T": completion("", "length", reasoning_content="Let me see"),
            }[marks[left]]

        return scripted(respond).model(name, **keys)

    return start


def counts(row):
    return {caveat["kind"]: caveat["replies"] for caveat in row["caveats"]}


@pytest.mark.parametrize(
    ("marks", "keys", "replies", "words"),
    [
        ("+++++++++R", USERS_LIMIT, 1, "at your max_tokens of 64"),
        ("+++++++RCT", USERS_LIMIT, 3, "at your max_tokens of 64"),
        ("+++++++++T", {}, 1, "while reasoning, at the end of their room"),
        ("+++++++++T", {"reasoning": False}, 1, "reasoning: false gives no room"),
        ("++++++RRCC", {}, 2, "at the limit for an answer"),
        ("+++++++TCC", {}, 3, "while reasoning"),
    ],
)
def test_cut_off_replies_give_one_caveat_with_their_cause_and_the_fix(project, model, marks, keys, replies, words):
    result = project.run(models=[model(marks, **keys)], datasets=[project.sums()])
    [caveat] = result.row()["caveats"]
    assert (result.status, caveat) == (0, {"kind": "cut_off", "replies": replies, "message": caveat["message"]})
    assert words in caveat["message"]
    assert "generation.max_tokens" in caveat["message"]


@pytest.mark.parametrize(
    ("marks", "keys", "spec"),
    [
        ("+++++-----", USERS_LIMIT, {}),
        ("RRRRRRRRRR", {}, {}),
        ("RRRRRRRRRC", {}, {}),
        ("+++++CCCCC", {}, {"quality": {"max_share": {"cut_off": 0.5}}}),
    ],
)
def test_a_score_that_no_limit_bent_is_clean(project, model, marks, keys, spec):
    result = project.run(models=[model(marks, **keys)], datasets=[project.sums()], **spec)
    assert result.row()["caveats"] == []
    assert "*" not in result.out


def test_where_lower_is_better_any_cut_off_reply_may_flatter(project, model):
    project.write("checks.py", "def leaks(response, reference, row):\n    return {'leak_rate': 'is' in response}\n")
    dataset = project.sums(scorer="checks.py:leaks", metrics={"leak_rate": {"higher_is_better": False}})
    assert counts(project.run(models=[model("++++++++CR")], datasets=[dataset]).row()) == {"cut_off": 2}


def test_subsets_and_groups_have_their_own_caveats(project, model):
    rows = [{"question": f"{number} + 1", "answer": number + 1, "part": "ab"[number // 2]} for number in range(4)]
    parts = {"name": "parts", "path": project.jsonl("parts.jsonl", rows).name, "group_by": "part"}
    result = project.run(
        models=[model("+++C", **USERS_LIMIT)],
        datasets=[parts, project.sums(4), project.sums(3, "clean")],
        groups={"all": ["parts", "sums", "clean"]},
        gates=[{"model": "new", "dataset": "all", "min_score": 1}],
    )
    found = {(row["dataset"], row["subset"]): counts(row).get("cut_off") for row in result.summary["rows"]}
    assert found == {
        ("parts", None): 1,
        ("parts", "a"): None,
        ("parts", "b"): 1,
        ("sums", None): 1,
        ("clean", None): None,
        ("all", None): 2,
    }
    assert decision_of(result)["checks"][0]["caveats"] == result.row(dataset="all")["caveats"]
    assert "new on parts/b, caveat cut_off" in (result.folder / "summary/report.html").read_text()


def test_allowed_failures_are_a_caveat(project):
    result = run_quiz(project, {"new": "++++!", "old": "++!!!"}, allow_failed=0.2)
    assert (counts(result.row(model="new")), result.row(model="old")["caveats"]) == ({"failed": 1}, [])
    assert "100.00*" in result.out


def test_lost_examples_are_a_caveat(project):
    narrow = {"name": "narrow", "backend": "transformers", "options": {"max_length": 60}}
    rows = [{"question": f"Sky {number}?", "A": "blue", "B": "foot", "answer": "A"} for number in range(8)]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "shots": 5, "method": "loglikelihood"}
    row = project.run(models=[narrow | {"model": tiny.save_model(project.folder / "model")}], datasets=[quiz]).row()
    assert counts(row) == {"shortened": row["samples"]}


def test_a_win_rate_has_the_caveat_of_its_baselines_replies(project, model, scripted):
    result = project.run(
        models=[model("++++"), model("+++C", "old", **USERS_LIMIT)],
        datasets=[project.sums(4, scorer={"pairwise": {"baseline": "old"}})],
        judge=scripted(lambda _: completion("Verdict: tie")).model("judge"),
    )
    [caveat] = result.row(model="new")["caveats"]
    assert caveat["message"].startswith("Of the baseline old, 1 of 4 replies were cut off")


def test_each_place_that_shows_a_score_shows_its_caveat(project, model):
    models = [model("++++++++CC", **USERS_LIMIT), model("+++++++++C", "old", **USERS_LIMIT)]
    result = project.run(
        models=models, datasets=[project.sums()], gates=[{"model": "new", "min_score": 50}, REGRESSION]
    )
    [caveat], [baseline_caveat] = (result.row(model=name)["caveats"] for name in ("new", "old"))
    run = find_run(str(result.folder))
    notification = Notification.from_result(outcome_of(run.gate()) | {"url": ""}, run.summary())
    assert result.status == 0
    assert notification.title.endswith("with caveats")
    assert notification.text.count(caveat["message"]) == 1
    for text in (
        result.out,
        project.compass("summary", result.folder).out,
        project.compass("compare", result.folder, "old", "new").out,
        (result.folder / "summary/report.html").read_text(),
        notification.markdown,
        notification.html,
    ):
        assert all(part in text for part in ("80.00*", "90.00*", caveat["message"], baseline_caveat["message"]))

    bound, regression = decision_of(result)["checks"]
    assert bound["caveats"] == regression["caveats"] == [caveat]
    assert bound["reason"].endswith(f"is at least 50. Caveat cut_off: {caveat['message']}")
    assert regression["reason"].endswith(f"The baseline's caveat cut_off: {baseline_caveat['message']}")
    [compared] = json.loads(project.compass("compare", result.folder, "old", "new", "--json").out)["comparisons"]
    assert (compared["caveats"], compared["baseline_caveats"]) == ([caveat], [baseline_caveat])
    assert caveats_of_totals(run.summary()) == {"new": {"sums": [caveat]}, "old": {"sums": [baseline_caveat]}}


def test_a_notification_keeps_the_caveats_of_a_table_that_is_cut_short(project):
    marks = {f"part{number}": "++++" for number in range(44)} | {"last": "+++!"}
    run = find_run(str(run_quiz(project, {"new": marks}, allow_failed=0.25).folder))
    result = {"verdict": "pass", "outcome": "goes on", "gated": False, "reasons": [], "rulings": [], "url": ""}
    notification = Notification.from_result(result, run.summary())
    assert "last" not in notification.table
    assert "new on last, caveat failed" in notification.body


def test_a_summary_that_stores_no_caveats_shows_those_that_its_counts_imply(project, model):
    result = project.run(models=[model("+++++++CCC"), model("+++++++++C", "old")], datasets=[project.sums()])
    summary = result.summary
    for row in summary["rows"]:
        del row["caveats"]
    (result.folder / "summary/summary.json").write_text(json.dumps(summary))
    out = project.compass("summary", result.folder).out
    assert all(text in out for text in ("70.00*", "90.00 ", "3 of 10 replies were cut off"))


class TestGates:
    @pytest.mark.parametrize("marks", ["TTTTTCCCCC", "CCCCCCCC++"])
    @pytest.mark.parametrize(
        ("gate", "baseline"),
        [
            ({"model": "new", "min_score": 0}, "++++++++++"),
            ({"model": "new", "max_score": 100}, "++++++++++"),
            ({"model": "new", "dataset": "all", "min_score": 0}, "++++++++++"),
            (REGRESSION, "CCCCCCCCCC"),
            (REGRESSION, "----------"),
            (REGRESSION | {"dataset": "all"}, "----------"),
        ],
    )
    def test_none_passes_where_nearly_all_replies_were_cut_off(self, project, model, marks, gate, baseline):
        result = project.run(
            models=[model(marks, **USERS_LIMIT), model(baseline, "old", **USERS_LIMIT)],
            datasets=[project.sums()],
            groups={"all": ["sums"]},
            gates=[gate],
            # Even a spec that tolerates cut-off replies ships no model on them.
            quality={"max_share": {"cut_off": 1, "empty": 1, "unanswered": 1}},
        )
        [check] = decision_of(result)["checks"]
        assert (result.status, check["blocks"]) == (3, True)
        assert all(words in check["reason"] for words in ("were cut off before a right answer", FIX))

    @pytest.mark.parametrize(
        ("marks", "keys", "verdict"),
        [
            ("CCCCC+++++", USERS_LIMIT, "pass"),
            ("RRRRRRRRRR", USERS_LIMIT | {"reasoning": False}, "pass"),
            ("RRRRRRRRRR", {"generation": {"max_tokens": 8}}, "pass"),
            # Each answer may be a guess, inside reasoning that the server's template opened.
            ("RRRRRRRRRR", USERS_LIMIT, "fail"),
        ],
    )
    def test_a_bound_passes_on_enough_answers_that_are_known_to_be_answers(self, project, model, marks, keys, verdict):
        gates = [{"model": "new", "min_score": 50}]
        result = project.run(models=[model(marks, **keys)], datasets=[project.sums()], gates=gates)
        assert decision_of(result)["verdict"] == verdict

    @pytest.mark.parametrize(("tolerated", "status"), [(0.1, 3), (1, 0)])
    def test_partial_marks_count_only_if_the_spec_means_to_cut_replies(self, project, model, tolerated, status):
        project.write("checks.py", "def half(response, reference, row):\n    return 0.5\n")
        result = project.run(
            models=[model("CCCCCCCCCC", **USERS_LIMIT)],
            datasets=[project.sums(scorer="checks.py:half")],
            gates=[{"model": "new", "min_score": 40}],
            quality={"max_share": {"cut_off": tolerated}},
        )
        assert result.status == status
