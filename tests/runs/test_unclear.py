"""Replies whose answer the rules cannot single out: their count, their caveat, and the gates that they hold."""

import pytest

from tests.support.quizzes import decision_of

UNCLEAR_NUMBER = "Ann has 5 and Ben has 8."
UNCLEAR_CHOICE = "It is the one that the Romans named for their messenger."
REPLIES = {"+": "8", "-": "2", "?": "I do not know.", "~": UNCLEAR_NUMBER}
# A finding would import Great Expectations, which is slow.
NO_FINDINGS = {"max_share": {"unclear": 1, "unanswered": 1}}


def counting(project, size, name="quiz", **keys):
    rows = [{"question": f"How many has Ben in {name} {100 + number}?", "answer": 8} for number in range(size)]
    return {"name": name, "path": project.jsonl(f"{name}.jsonl", rows).name, "scorer": "number", **keys}


def replying(project, marks, name="recorded"):
    return project.recorded([REPLIES.get(mark) for mark in marks], name=name)


def recorded_lines(project, lines):
    return {"name": "recorded", "backend": "recorded", "model": project.jsonl("replies.jsonl", lines).name}


def message_of(row):
    [caveat] = [caveat for caveat in row["caveats"] if caveat["kind"] == "unclear"]
    assert caveat["replies"] == row["unclear"]
    return caveat["message"]


def test_an_unclear_reply_is_unanswered_counted_apart_and_listed(project):
    result = project.run(
        models=[replying(project, "+" * 21 + "-?~~")], datasets=[counting(project, 25)], quality=NO_FINDINGS
    )
    row = result.row()
    assert (row["score"], row["unanswered"], row["unclear"], row["if_unclear_right"]) == (84, 3, 2, 92)
    assert "2 of 25 replies are unclear" in message_of(row)
    assert "accuracy could be up to 8.0 points higher." in message_of(row)
    assert "reader: judge" in message_of(row)
    assert "84.00*" in result.out
    listed = project.samples("--status", "unclear")
    assert [(sample["index"], sample["status"], sample["unclear"]) for sample in listed] == [
        (23, "unanswered", True),
        (24, "unanswered", True),
    ]
    assert "unclear" not in project.samples("--status", "unanswered")[0]


def test_failed_samples_are_no_part_of_the_rise(project):
    result = project.run(
        models=[replying(project, "+++~!")], datasets=[counting(project, 5)], allow_failed=0.2, quality=NO_FINDINGS
    )
    assert (result.row()["score"], result.row()["if_unclear_right"]) == (75, 100)


def test_each_metric_could_rise_to_what_right_replies_would_score(project):
    """Repeats, pass@k and a weighted group, against a second run in which the unclear replies are right."""
    marks = {"small": ["~--", "+~~"], "large": ["+++", "--~", "---", "+?-", "+++"]}

    def run(unclear_reply):
        lines = [
            {"dataset": name, "index": index, "repeat": repeat, "response": (REPLIES | {"~": unclear_reply})[mark]}
            for name, questions in marks.items()
            for index, question in enumerate(questions)
            for repeat, mark in enumerate(question)
        ]
        return project.run(
            models=[recorded_lines(project, lines)],
            datasets=[counting(project, len(questions), name, repeats=3) for name, questions in marks.items()],
            groups={"both": {"small": 1, "large": 3}},
            quality=NO_FINDINGS,
        )

    result = run(UNCLEAR_NUMBER)
    rows, rows_if_right = result.summary["rows"], run("8").summary["rows"]
    assert [row["if_unclear_right"] for row in rows] == pytest.approx([row["score"] for row in rows_if_right])
    assert not any(row["caveats"] for row in rows_if_right)
    assert "accuracy could be up to 6.7 points higher, and another metric up to 20.0 points" in message_of(
        result.row(dataset="large")
    )
    assert message_of(result.row(dataset="both")).startswith("The group's score could be up to 17.5 points higher.")


def test_under_circular_evaluation_one_unclear_rotation_can_cost_a_question(project):
    rows = [{"question": f"Which is first {number}?", "A": "Mercury", "B": "Venus", "answer": "A"} for number in (1, 2)]
    replies = [["Mercury", UNCLEAR_CHOICE], ["Venus", UNCLEAR_CHOICE]]
    lines = [
        {"dataset": "quiz", "index": index, "repeat": repeat, "response": reply}
        for index, rotations in enumerate(replies)
        for repeat, reply in enumerate(rotations)
    ]
    dataset = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": {"choice": {"circular": True}}}
    result = project.run(models=[recorded_lines(project, lines)], datasets=[dataset], quality=NO_FINDINGS)
    figures = [(row["metric"], row["score"], row["if_unclear_right"], row["unclear"]) for row in result.summary["rows"]]
    assert figures == [("circular_accuracy", 0, 50, 2), ("accuracy", 25, 75, 2)]


def test_in_a_ratio_an_unclear_reply_weighs_its_points(project):
    rows = [{"question": f"Which for {points}?", "answer": "A", "points": points} for points in (1, 9)]
    dataset = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": "letters"}
    model = project.recorded(["Answer: A", UNCLEAR_CHOICE])
    row = project.run(models=[model], datasets=[dataset], quality=NO_FINDINGS).row()
    assert "score could be up to 90.0 points higher" in message_of(row)


def test_a_rule_that_rejects_a_reply_does_not_make_it_clear_to_the_next(project):
    dataset = counting(project, 3, scorer={"cascade": ["exact", "number"]})
    result = project.run(models=[replying(project, "+-~")], datasets=[dataset], quality=NO_FINDINGS)
    assert [sample["status"] for sample in project.samples()] == ["correct", "wrong", "unanswered"]
    assert result.row()["unclear"] == 1


@pytest.mark.parametrize(
    ("baseline", "candidate", "quality", "is_held"),
    [
        ("+" * 18 + "~~", "+" * 20, {}, True),
        ("+" * 19 + "~", "+" * 20, {}, False),
        ("+" * 18 + "~~", "+" * 20, {"max_share": {"unclear": 0.1}}, False),
        # Where higher is better, the candidate's own unclear replies cannot flatter it.
        ("+" * 18 + "--", "+" * 18 + "~~", {}, False),
        ("-" * 20, "+" * 4 + "~" * 16, {}, True),
        ("+" * 18 + "--", "+" * 18 + "~~", {"block": ["unclear"]}, True),
    ],
)
def test_too_many_unclear_replies_hold_a_gate_that_they_could_bend(project, baseline, candidate, quality, is_held):
    result = project.run(
        models=[replying(project, baseline, "prod"), replying(project, candidate, "new")],
        datasets=[counting(project, 20)],
        gates=[{"model": "new", "baseline": "prod", "max_drop": 50}],
        quality=quality,
    )
    assert result.status == (3 if is_held else 0)
    if is_held:
        [reason] = decision_of(result)["reasons"]
        assert "so set reader: judge" in reason


def test_where_lower_is_better_the_candidates_unclear_replies_hold_a_bound(project):
    result = project.run(
        models=[replying(project, "-" * 18 + "~~")],
        datasets=[counting(project, 20, metrics={"accuracy": {"higher_is_better": False}})],
        gates=[{"model": "recorded", "max_score": 5}],
    )
    assert [ruling["rule"] for ruling in decision_of(result)["rulings"]] == ["bent_score"]
