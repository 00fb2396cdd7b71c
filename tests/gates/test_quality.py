"""The quality checks of samples and replies: the built-in ones, and users' suites."""

import json
import re
import subprocess
import sys

import pytest

from airflow_compass.quality.replies import ends_in_a_loop
from airflow_compass.quality.samples import find_flawed_samples
from airflow_compass.records import Message, Sample
from airflow_compass.store import Location
from tests.support.quizzes import decision_of, quiz_spec, run_quiz
from tests.support.servers import completion


def findings_by_check(result):
    files = [*result.folder.glob("configs/quality/*.json"), result.folder / "summary/quality.json"]
    return {finding["check"]: finding for file in files for finding in json.loads(file.read_text())["findings"]}


def save_suite(project, expectation_class, severity="critical", **arguments):
    """Save a suite of one expectation as Great Expectations itself does, and return its path."""
    import great_expectations as gx

    gx.get_context(mode="ephemeral")
    expectation = getattr(gx.expectations, expectation_class)(severity=severity, **arguments)
    return project.write("suite.json", json.dumps(gx.ExpectationSuite("suite", [expectation]).to_json_dict())).name


@pytest.fixture
def flawed_quiz(project):
    """A spec whose dataset has a duplicate question, and one that is also a solved example."""
    project.write("quiz.csv", "question,answer,team\nOne?,1,a\nTwo?,2,a\n one? ,1,b\nFour?,4,c\n")
    project.write("solved.csv", "question,answer\nFour?,4\nFive?,5\n")
    dataset = {"name": "quiz", "path": "quiz.csv", "examples": "solved.csv", "shots": 1, "prompt": "{question}"}
    return {"models": [project.recorded(["1", "2", "1", "4"])], "datasets": [dataset]}


def test_duplicates_and_leaked_examples_warn_and_name_their_rows(project, flawed_quiz):
    result = project.run(**flawed_quiz)
    assert result.status == 0
    assert {check: finding["rows"] for check, finding in findings_by_check(result).items()} == {
        "duplicates": ["quiz #0 (line 2)", "quiz #2 (line 4)"],
        "leaked_examples": ["quiz #3 (line 5)"],
    }
    assert "quiz #3 (line 5)" in result.err
    assert "quiz #3 (line 5)" in (result.folder / "summary/report.html").read_text()


def test_a_check_can_be_made_to_block(project, flawed_quiz):
    result = project.run(**flawed_quiz, quality={"block": ["duplicates"]})
    assert result.status == 2
    assert "quiz #2 (line 4)" in result.err
    assert "quiz.csv" in result.err


@pytest.mark.parametrize("row", [",x,y,A", "Which?,x,y,C"])
def test_an_empty_question_or_an_answer_outside_the_options_stops_the_plan(project, row):
    project.write("quiz.csv", f"question,A,B,answer\nWhat?,x,y,B\n{row}\n")
    result = project.run(models=[project.recorded(["A", "A"])], datasets=[{"name": "quiz", "path": "quiz.csv"}])
    assert result.status == 2
    assert "quiz.csv, line 3" in result.err


def test_a_public_benchmarks_flaws_never_block(project, data_dir, fake_llm):
    datasets = [{"name": "mmlu", "subsets": ["college_physics"]}]
    result = project.run(models=[fake_llm().model()], datasets=datasets, quality={"block": ["duplicates"]})
    assert result.status == 0
    assert findings_by_check(result)["duplicates"]["blocks"] is False


def test_a_large_dataset_that_was_checked_before_is_not_read_again(tmp_path):
    class UnreadableSamples(list):
        def __iter__(self):
            raise AssertionError("The samples were read.")

    def check(samples):
        return find_flawed_samples(samples, "digest", Location.of(tmp_path), has_separate_examples=False)

    samples = [Sample(index=index, question=[Message(role="user", content=f"q{index % 999}")]) for index in range(1000)]
    assert check(samples) == {"duplicates": [0, 999]}
    assert check(UnreadableSamples(samples)) == {"duplicates": [0, 999]}
    for file in tmp_path.rglob("*.json"):
        file.write_text("damaged")
    assert check(samples) == {"duplicates": [0, 999]}


def test_a_cached_check_follows_changes_to_the_dataset_and_to_what_blocks(project):
    def plan_quiz(questions, **spec):
        project.jsonl("quiz.jsonl", [{"question": question, "answer": 1} for question in questions])
        dataset = {"name": "quiz", "path": "quiz.jsonl"}
        return project.run("-m", "infer", models=[project.recorded(["1"] * 1000)], datasets=[dataset], **spec)

    distinct = [f"q{number}" for number in range(1000)]
    with_duplicate = [*distinct[:-1], "q0"]
    assert "more than once" not in plan_quiz(distinct).err
    warned = plan_quiz(with_duplicate)
    blocked = plan_quiz(with_duplicate, quality={"block": ["duplicates"]})
    assert (warned.status, blocked.status) == (0, 2)
    for result in (warned, blocked):
        assert "2 of 1000 questions appear more than once: quiz #0 (line 1), quiz #999 (line 1000)" in result.err


def test_each_flaw_of_replies_is_found(project, scripted):
    replies = {0: completion(""), 1: completion("So 1 and", "length"), 2: completion("Hmm."), 3: completion("3, " * 90)}

    def respond(call):
        number = int(re.search(r"What is (\d+)", call.body["messages"][-1]["content"])[1])
        return replies.get(number, completion("7"))

    spec = {"models": [scripted(respond).model()], "datasets": [project.sums(8)]}
    result = project.run(**spec)
    assert result.status == 0
    rows = {check: set(finding["rows"]) for check, finding in findings_by_check(result).items()}
    assert (rows["empty"], rows["cut_off"], rows["looping"]) == ({"sums #0"}, {"sums #1"}, {"sums #3"})
    assert rows["unanswered"] >= {"sums #0", "sums #2"}
    assert "end in a loop" in (result.folder / "summary/report.html").read_text()

    blocked = project.run(**spec, quality={"block": ["looping"]})
    assert blocked.status == 3
    assert "end in a loop" in blocked.out


@pytest.mark.parametrize(("marks", "status"), [("???" + "+" * 7, 0), ("????" + "+" * 6, 3)])
def test_a_share_at_its_limit_is_no_finding(project, marks, status):
    quality = {"max_share": {"unanswered": 0.3}, "block": ["unanswered"]}
    assert run_quiz(project, {"m": marks}, quality=quality).status == status


@pytest.mark.parametrize(
    ("text", "is_looping"),
    [
        (
            "Let me think. " + "The sum of the two is what we need to find out here, so let me check. " * 6 + "The su",
            True,
        ),
        ("0" * 200, True),
        (" ".join(f"Step {step}: add one to the total and carry on with the next item." for step in range(40)), False),
        ("again and " * 40 + "so, after all that has been said, the answer is 4.", False),
        ("ha ha ha ha", False),
    ],
)
def test_a_loop_is_a_long_repetition_at_the_very_end(text, is_looping):
    assert ends_in_a_loop(text) is is_looping


@pytest.mark.parametrize(
    ("severity", "suite_keys", "status"), [("critical", {}, 2), ("warning", {}, 0), ("critical", {"blocks": False}, 0)]
)
def test_a_users_suite_sees_the_columns_of_their_file(project, flawed_quiz, severity, suite_keys, status):
    path = save_suite(project, "ExpectColumnValuesToBeInSet", severity, column="team", value_set=["a", "c"])
    result = project.run(**flawed_quiz, quality={"suites": [{"path": path, **suite_keys}]})
    assert result.status == status
    assert "is not met by 1 of 4 rows: quiz #2 (line 4)" in result.err


def test_a_users_suite_on_replies_fails_the_gate(project):
    path = save_suite(project, "ExpectColumnValueLengthsToBeBetween", column="response", max_value=3)
    quality = {"suites": [{"path": path, "of": "replies"}]}
    assert run_quiz(project, {"m": "+-+"}, quality=quality).status == 0
    result = run_quiz(project, {"m": "+?+"}, quality=quality)
    [blocking] = [finding for finding in decision_of(result)["findings"] if finding["blocks"]]
    assert (result.status, blocking["rows"]) == (3, ["quiz #1"])
    optional = run_quiz(project, {"m": "+?+"}, quality=quality, model_keys={"m": {"optional": True}})
    assert optional.status == 0


@pytest.mark.parametrize(
    ("content", "suite_keys", "message"),
    [
        ("[1", {}, "Cannot read the suite"),
        ("name: x", {}, "a list under 'expectations'"),
        ("expectations: [{type: expect_column_values_to_be_uniq, kwargs: {}}]", {}, "to_be_unique'?"),
        ("expectations: [{type: expect_column_values_to_be_unique, kwargs: {}}]", {"of": "replies"}, "expectations[0]"),
        ("expectations: [{type: x, kwargs: {column: respons}}]", {"of": "replies"}, "Did you mean 'response'?"),
        (
            "expectations: [{type: expect_column_values_to_match_regex, kwargs: {column: prompt, regex: '('}}]",
            {},
            "cannot be evaluated",
        ),
        ("", {"datasets": "quizz"}, "Did you mean 'quiz'?"),
        ("", {"path": "suiet.yaml"}, "suite.yaml?"),
    ],
)
def test_a_broken_suite_stops_the_plan(project, content, suite_keys, message):
    project.write("suite.yaml", content)
    result = run_quiz(project, {"m": "++"}, quality={"suites": [{"path": "suite.yaml", **suite_keys}]})
    assert result.status == 2
    assert message in result.err


PRINT_HEAVY_IMPORTS = """
import sys
from airflow_compass.cli import main

main(["run", sys.argv[1]])
heavy = ("great_expectations", "numpy", "pandas", "scipy", "sqlalchemy", "airflow")
print([name for name in heavy if name in sys.modules])
"""


@pytest.mark.parametrize(("marks", "has_finding"), [("+-", False), ("+?", True)], ids=["clean", "repeated"])
def test_a_clean_run_and_a_repeated_one_import_nothing_heavy(project, marks, has_finding):
    spec = project.spec(**quiz_spec(project, {"m": marks}))
    if has_finding:
        assert "hold no answer" in project.compass("run", spec).err
    command = [sys.executable, "-c", PRINT_HEAVY_IMPORTS, spec]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines()[-1] == "[]"
    assert ("hold no answer" in process.stderr) == has_finding
