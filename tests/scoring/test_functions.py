"""A user's own function as the scorer."""

import re

import pytest


@pytest.fixture
def scored_by(project):
    """Run a quiz whose references are all "yes", with a function in own.py that returns this expression."""

    def run(body, scorer="own.py:score", responses=("yes", "no", "")):
        project.write("own.py", f"import numpy\ndef score(response, reference, row):\n    return {body}\n")
        rows = [{"question": f"q{number}", "answer": "yes", "weight": 0.25} for number in range(len(responses))]
        quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": scorer}
        return project.run(models=[project.recorded(responses)], datasets=[quiz])

    return run


@pytest.mark.parametrize("body", ["response == reference", "numpy.bool_(response == reference)"])
def test_a_bool_is_right_or_wrong(project, scored_by, body):
    scored_by(body)
    assert [sample["status"] for sample in project.samples()] == ["correct", "wrong", "unanswered"]


def test_a_dict_gives_several_metrics_with_the_first_as_primary(project, scored_by):
    rows = scored_by("{'weight': row['weight'], 'same': response == reference}", responses=("", "yes")).summary["rows"]
    assert [(row["metric"], row["primary"], row["score"]) for row in rows] == [
        ("weight", True, 12.5),
        ("same", False, 50),
    ]
    assert project.samples()[1]["status"] == "scored"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("row['wieght']", "KeyError: 'wieght' (own.py, line 3)"),
        ("2", "returned 2"),
        ("None", "returned None"),
        ("float('nan')", "returned nan"),
        ("{response: True}", "must return the same keys"),
        ("{'a': 1, 'b': 0} if response == reference else {'b': 0, 'a': 1}", "the same one first"),
    ],
)
def test_a_scorers_fault_is_a_failure_not_a_wrong_answer(scored_by, body, problem):
    result = scored_by(body)
    assert (result.status, result.row()["score"]) == (1, None)
    assert problem in result.err


@pytest.mark.parametrize("responses", [("odd", "yes", "no", "bad"), ("yes", "no", "odd", "bad")])
def test_other_keys_fail_only_their_sample_wherever_it_stands(scored_by, responses):
    result = scored_by(
        "{'other': 1} if response == 'odd' else None if response == 'bad' else True", responses=responses
    )
    assert (result.status, result.row()["metric"], result.row()["failed"]) == (1, "score", 2)
    problem = result.summary["incomplete_shards"][0]["problem"]
    assert "returned None" in problem
    assert re.search(rf"\['other'\] for quiz\D+{responses.index('odd')}", problem)


def test_other_keys_leave_no_score_even_if_failures_are_allowed(project):
    project.write("own.py", "def score(response, reference, row):\n    return {response: True}\n")
    rows = [{"question": f"q{number}", "answer": "yes"} for number in range(3)]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": "own.py:score"}
    result = project.run(models=[project.recorded(["yes", "yes", "no"])], datasets=[quiz], allow_failed=0.5)
    assert (result.status, result.row()["failed"], result.row()["score"]) == (1, 1, None)


@pytest.mark.parametrize(
    ("body", "scorer", "message"),
    [
        ("1", "own.py:scor", "Did you mean 'score'?"),
        ("1", "onw.py:score", "own.py?"),
        ("(", "own.py:score", "does not load: SyntaxError"),
        ("1", "textwrap:dedent", "must take three arguments"),
        ("1", "no_such_module:score", "does not import"),
    ],
)
def test_a_scorer_that_cannot_run_fails_in_plan(scored_by, body, scorer, message):
    result = scored_by(body, scorer)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize("scorer", ["own.py:score", "own:score"])
def test_a_functions_source_is_part_of_the_protocol(project, scored_by, scorer, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    assert scored_by("True", scorer).row()["protocol"] != scored_by("False", scorer).row()["protocol"]


@pytest.mark.parametrize(("settings", "score"), [({}, 25), ({"ignore_case": True, "ignore_punctuation": True}, 75)])
def test_exact_ignores_case_and_punctuation_only_if_told_to(scored_by, settings, score):
    assert scored_by("1", {"exact": settings}, [" yes\n", "Yes", "yes.", "yes sir"]).row()["score"] == score
