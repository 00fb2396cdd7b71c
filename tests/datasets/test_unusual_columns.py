"""Columns with unusual names that hold the reference or the input. All rows are model-written."""

import json

import pytest

from airflow_compass import CompassError

CHAT = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Bob"}]
CLASSIFY = {"instruction": "Classify the sentiment", "label": "negative"}


@pytest.fixture
def load_rows(load):
    return lambda *rows, **keys: load("".join(json.dumps(row) + "\n" for row in rows), "own.jsonl", **keys)


@pytest.mark.parametrize("usual", ["output", "answer", "completion"])
@pytest.mark.parametrize(
    "name",
    [
        *("true_answer", "expected_result", "correct", "gt", "GoldLabel", "y_true", "answer_gold"),
        *("Right Answer", "expected_person", "target_text", "reference_translation", "human_label", "标准答案"),
    ],
)
def test_an_earlier_models_reply_is_not_taken_for_the_reference(load_rows, usual, name):
    row = {"question": "Who?", usual: "Bob", name: "Ann"}
    with pytest.raises(CompassError, match=f"could each hold the reference.*answer: {name}"):
        load_rows(row)
    assert load_rows(row, answer=name).samples[0].reference == "Ann"
    assert load_rows(row, ignore_columns=[name]).samples[0].reference == "Bob"
    assert load_rows(row | {name: "Bob"}).samples[0].reference == "Bob"


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Who?", "response": "Bob", "true_answer": "Ann"},
        {"item": {"question": "Who?", "output": "Bob", "true_answer": "Ann"}},
        {"inputs": {"question": "Who?"}, "outputs": {"output": "Bob", "true_answer": "Ann"}},
        {"messages": CHAT, "expected_person": "Ann"},
        {"question": "Is it?", "answer": "yes", "correct": "no"},
        {"question": "Is it?", "output": "It is", "expected_result": False},
    ],
)
def test_a_rival_reference_is_found_in_any_shape(load_rows, row):
    with pytest.raises(CompassError, match="could each hold the reference"):
        load_rows(row)


@pytest.mark.parametrize("usual", ["output", "answer"])
def test_columns_that_plainly_hold_no_reference_stop_nothing(load_rows, usual):
    others = {
        "is_correct": True,
        "correct": "0",
        "target_language": "French",
        "reference_url": "https://example.com",
        "expected_difficulty": "hard",
        "gold_passages": ["Ann did."],
        "incorrect_answers": ["Bob"],
        "actual_output": "Bob",
        "correct_answer_explanation": "She did.",
        "true_answer": "",
        "reference_id": 7,
    }
    assert load_rows({"question": "Who?", usual: "Ann", **others}).samples[0].reference == "Ann"


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Who?", "true_answer": "Ann"},
        {"messages": CHAT, "true_answer": "Ann"},
        {"inputs": {"question": "Who?", "true_answer": "Ann"}, "outputs": {"answer": "Ann"}},
    ],
)
def test_a_true_answer_is_the_reference_and_is_not_sent(load_rows, row):
    sample = load_rows(row).samples[0]
    assert sample.reference == "Ann"
    assert "Ann" not in str(sample.question)


@pytest.mark.parametrize("name", ["text", "sentence1", "Review Body", "opinion"])
def test_an_instruction_is_not_sent_without_what_it_applies_to(load_rows, name):
    row = CLASSIFY | {name: "I hate it"}
    with pytest.raises(CompassError, match=f"the instruction without {name}"):
        load_rows(row)
    assert "I hate it" in str(load_rows(row, prompt=f"{{instruction}}\n{{{name}}}").samples[0].question)
    assert "I hate it" not in str(load_rows(row, ignore_columns=[name]).samples[0].question)


def test_an_instruction_that_is_a_whole_question_is_sent_alone(load_rows):
    row = {"instruction": "Name a pet.", "input": "", "output": "dog", "category": "animals", "source": "a quiz"}
    dataset = load_rows(row | {"id": "a1", "text": "### Instruction: Name a pet.\n### Response: dog"})
    assert dataset.samples[0].question == [{"role": "user", "content": "Name a pet.\nAnswer:"}]
    assert not dataset.notices


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        (lambda answer: {"question": "The capital?", "answer": answer}, {}),
        (lambda answer: {"ask": "The capital?", "answer": answer}, {"prompt": "{ask}"}),
        (lambda answer: {"messages": [CHAT[0], {"role": "assistant", "content": answer}]}, {}),
    ],
)
def test_rows_that_only_an_unused_column_tells_apart_are_refused(load_rows, shape, keys):
    rows = [shape("Lima") | {"id": 1, "country": "Peru"}, shape("Rome") | {"id": 2, "country": "Italy"}]
    with pytest.raises(CompassError, match=r"line 2: it has the same prompt as line 1 .* apart: country\."):
        load_rows(*rows, **keys)
    assert len(load_rows(*rows, ignore_columns=["country"], **keys).samples) == 2


def test_labellers_who_disagree_stop_nothing(load_rows):
    rows = [
        {"id": n, "question": "Is it good?", "answer": answer, "annotator": f"a{n}", "rationale": answer, "topic": "x"}
        for n, answer in enumerate(["yes", "no"])
    ]
    assert not load_rows(*rows).notices


def test_a_rare_conflict_only_warns(load_rows):
    rows = [{"question": f"Question {n}?", "answer": "yes", "batch": "first"} for n in range(50)]
    dataset = load_rows(*rows, rows[0] | {"answer": "no", "batch": "second"})
    assert "the model does not see batch" in dataset.notices[0]


@pytest.mark.parametrize(
    ("scorer", "shown"),
    [
        ("f1", "f1"),
        ({"exact": {"ignore_case": True}}, "{exact: {ignore_case: true}}"),
        (
            {"cascade": [{"exact": {"ignore_case": True}}, {"judge": {"rubric": "Be fair.\n" * 50}}]},
            "{cascade: {steps: [{exact: {ignore_case: true}}, {judge: {rubric: " + "Be fair. " * 4 + "Be f…}}]}}",
        ),
    ],
)
def test_a_dry_run_shows_the_scorer_as_a_spec_would_write_it(project, scripted, scorer, shown):
    model = scripted(lambda call: None).model()
    path = project.jsonl("own.jsonl", [{"question": "Who?", "answer": "Ann"}]).name
    judge = {key: value for key, value in model.items() if key != "name"}
    result = project.run(
        "--dry-run", models=[model], judge=judge, datasets=[{"name": "q", "path": path, "scorer": scorer}]
    )
    assert f"Scorer: {shown}" in result.out.splitlines(), result.err
