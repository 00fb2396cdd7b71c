"""Files in other tools' shapes: what is meant for the model reaches it, and the reference does not.

All rows are model-written.
"""

import csv
import io
import json

import pytest

from airflow_compass import CompassError
from tests.support.servers import completion

QUESTION = "Where is the fair?"
PASSAGES = ["The fair moved in May.", "It is by the canal."]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def as_csv(rows, write_cell=json.dumps):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writeheader()
    for row in rows:
        writer.writerow({key: write_cell(cell) if isinstance(cell, list | dict) else cell for key, cell in row.items()})
    return file.getvalue()


@pytest.fixture
def load_rows(load):
    return lambda *rows, **keys: load("".join(json.dumps(row) + "\n" for row in rows), "own.jsonl", **keys)


def sent(sample):
    return [*sample.preamble.system, *sample.question]


def refusal(load, *arguments, **keys):
    with pytest.raises(CompassError) as caught:
        load(*arguments, **keys)
    return str(caught.value)


ASKED = [user(f"Question: {QUESTION}\nAnswer:")]
WITH_PASSAGES = [user(f"{PASSAGES[0]}\n\n{PASSAGES[1]}\n\nQuestion: {QUESTION}\nAnswer:")]
WITH_OPTIONS = [user(f"Question: {QUESTION}\nA. Liège\nB. Ghent\nAnswer:")]
SHAPES = {
    "alpaca": (
        {"instruction": "Translate.", "input": "Gand", "output": "Ghent"},
        [user("Translate.\nInput: Gand\nAnswer:")],
        "Ghent",
    ),
    "alpaca without input": (
        {"instruction": QUESTION, "input": "", "output": "Ghent"},
        [user(f"{QUESTION}\nAnswer:")],
        "Ghent",
    ),
    "alpaca with history": (
        {"instruction": QUESTION, "output": "Ghent", "system": "Be brief.", "history": [["Hi", "Hello"]]},
        [system("Be brief."), user("Hi"), assistant("Hello"), user(f"{QUESTION}\nAnswer:")],
        "Ghent",
    ),
    "dolly": (
        {"instruction": QUESTION, "context": PASSAGES[1], "response": "Ghent"},
        [user(f"{QUESTION}\n{PASSAGES[1]}\nAnswer:")],
        "Ghent",
    ),
    "sharegpt": (
        {
            "system": "Be brief.",
            "tools": "",
            "conversations": [
                {"from": "human", "value": "Hi"},
                {"from": "gpt", "value": "Hello"},
                {"from": "human", "value": QUESTION},
                {"from": "gpt", "value": "Ghent"},
            ],
        },
        [system("Be brief."), user("Hi"), assistant("Hello"), user(QUESTION)],
        "Ghent",
    ),
    "fine-tuning": ({"messages": [user(QUESTION), assistant("Ghent") | {"weight": 1}]}, [user(QUESTION)], "Ghent"),
    "closing reply in a sentence": (
        {"messages": [user(QUESTION), assistant("It is in Ghent.")], "answer": "Ghent"},
        [user(QUESTION)],
        "Ghent",
    ),
    "cue": (
        {"messages": [user(QUESTION), assistant("City:")], "answer": "Ghent"},
        [user(QUESTION), assistant("City:")],
        "Ghent",
    ),
    "quotation marks": ({"messages": [user('Say "a" "b"'), assistant("it's")]}, [user('Say "a" "b"')], "it's"),
    "plain texts": ({"messages": [QUESTION], "answer": "Ghent"}, [user(QUESTION)], "Ghent"),
    "messages and passages": (
        {"messages": [system("Be brief."), user(QUESTION)], "system": "You guide.", "context": "Canal.", "answer": "x"},
        [system("You guide.\n\nBe brief."), user(f"Canal.\n\n{QUESTION}")],
        "x",
    ),
    "messages that hold their passage": (
        {"messages": [user(f"Canal. {QUESTION}")], "context": "Canal.", "answer": "Ghent"},
        [user(f"Canal. {QUESTION}")],
        "Ghent",
    ),
    "messages and options": (
        {"messages": [user(QUESTION)], "options": ["Liège", "Ghent"], "answer": "B"},
        [user(f"{QUESTION}\nA. Liège\nB. Ghent")],
        "B",
    ),
    "evals": (
        {
            "input": [
                system("Hi") | {"name": "example_user"},
                system("Hello") | {"name": "example_assistant"},
                user(PASSAGES[0]),
                user(QUESTION),
            ],
            "ideal": ["Ghent", "Gent", "Gand"],
        },
        [user("Hi"), assistant("Hello"), user(PASSAGES[0]), user(QUESTION)],
        ["Ghent", "Gent", "Gand"],
    ),
    "evals in a system message": ({"input": [system(QUESTION)], "ideal": "Ghent"}, [user(QUESTION)], "Ghent"),
    "evals api": ({"item": {"question": QUESTION, "ground_truth": "Ghent"}}, ASKED, "Ghent"),
    "old ragas": ({"question": QUESTION, "contexts": PASSAGES, "ground_truths": ["Ghent"]}, WITH_PASSAGES, ["Ghent"]),
    "ragas": (
        {
            "user_input": QUESTION,
            "retrieved_contexts": PASSAGES,
            "reference_contexts": ["It is in Ghent."],
            "response": "Liège",
            "reference": "Ghent",
        },
        WITH_PASSAGES,
        "Ghent",
    ),
    "ragas conversation": (
        {"user_input": [{"content": QUESTION, "metadata": None, "type": "human"}], "reference": "Ghent"},
        [user(QUESTION)],
        "Ghent",
    ),
    "documents": (
        {"query": QUESTION, "documents": [{"text": text, "has_answer": True} for text in PASSAGES], "gold": "Ghent"},
        WITH_PASSAGES,
        "Ghent",
    ),
    "squad": (
        {"context": "Canal.", "question": QUESTION, "answers": {"text": ["Ghent", "Ghent"], "answer_start": [0, 0]}},
        [user(f"Canal.\nQuestion: {QUESTION}\nAnswer:")],
        ["Ghent"],
    ),
    "triviaqa": ({"question": QUESTION, "answer": {"value": "Ghent", "aliases": ["Gent"]}}, ASKED, ["Ghent", "Gent"]),
    "arc on the hub": (
        {"question": QUESTION, "choices": {"text": ["Liège", "Ghent"], "label": ["1", "2"]}, "answerKey": "2"},
        WITH_OPTIONS,
        "B",
    ),
    "arc with labels out of order": (
        {
            "question": {
                "stem": QUESTION,
                "choices": [{"text": "Liège", "label": "B"}, {"text": "Ghent", "label": "A"}],
            },
            "answerKey": "A",
        },
        WITH_OPTIONS,
        "B",
    ),
    "one option named twice": (
        {"question": QUESTION, "options": ["Liège", "Ghent"], "answer": "Ghent", "label": "B"},
        WITH_OPTIONS,
        "B",
    ),
    "langsmith": (
        {"inputs": {"question": QUESTION, "user_city": "Lille"}, "outputs": {"city": "Ghent"}, "metadata": {"a": 1}},
        [user(f"User city: Lille\nQuestion: {QUESTION}\nAnswer:")],
        "Ghent",
    ),
    "langsmith chat": (
        {
            "inputs": {"input": [{"type": "human", "data": {"content": QUESTION}}]},
            "outputs": {"output": {"type": "ai", "data": {"content": "Ghent"}}},
        },
        [user(QUESTION)],
        "Ghent",
    ),
    "langsmith table": (
        {"input_question": QUESTION, "input_contexts": PASSAGES, "output_answer": "Ghent", "output_source": "wiki"},
        WITH_PASSAGES,
        "Ghent",
    ),
    "promptfoo": (
        {"language": "French", "input": "Hi", "word": "Salut", "__expected": "contains: {{word}}", "__metric": "m"},
        [user("Language: French\nQuestion: Hi\nAnswer:")],
        "contains: Salut",
    ),
    "promptfoo json": (
        {"vars": {"question": QUESTION}, "assert": [{"type": "contains-any", "value": ["Ghent, BE", "Gent"]}]},
        ASKED,
        'contains-any: "Ghent, BE", "Gent"',
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("saved_as", ["jsonl", "csv", "csv by pandas"])
def test_a_shape_needs_no_key(load, load_rows, shape, saved_as):
    row, messages, reference = SHAPES[shape]
    dataset = load_rows(row) if saved_as == "jsonl" else load(as_csv([row], json.dumps if saved_as == "csv" else repr))
    [sample] = dataset.samples
    assert (sent(sample), sample.reference, sample.later_turns) == (messages, reference, [])


@pytest.mark.parametrize("articles", [1, 2])
def test_squads_own_file_gives_a_sample_for_each_question(load, articles):
    questions = [
        {"id": "1", "question": QUESTION, "answers": [{"text": "Ghent", "answer_start": 9}], "is_impossible": False},
        {"id": "2", "question": "Who?", "answers": [], "plausible_answers": [{"text": "It"}], "is_impossible": True},
    ]
    article = {"title": "Fairs", "paragraphs": [{"context": "It is in Ghent.", "qas": questions}]}
    content = json.dumps({"version": "v2.0", "data": [article] * articles})
    samples = load(content, "dev.json").samples
    assert [sample.reference for sample in samples] == [["Ghent"], ["unanswerable"]] * articles
    assert samples[1].question == [user("It is in Ghent.\nQuestion: Who?\nAnswer:")]
    assert "unanswerable" in samples[1].preamble.instruction
    assert "Tell the model that word" in refusal(load, content, "dev.json", prompt="{context} {question}")


NESTED = {"in": {"q": QUESTION, "all": [{"text": "Liège"}, {"text": "Ghent"}]}, "out": {"key": "B", "note": "n"}}


@pytest.mark.parametrize("field", ["{in.q}", "{{in.q}}", "{{ in.q }}"])
def test_paths_work_in_prompts_and_keys(load_rows, field):
    keys = {"answer": "out.key", "choices": ["in.all.text"], "id": "meta.ids[0]", "group_by": "meta.topic"}
    dataset = load_rows(NESTED | {"meta": {"ids": [7], "topic": "fairs"}}, prompt=field + "\n{{choices}}", **keys)
    [sample] = dataset.samples
    assert sample.question == [user(f"{QUESTION}\nA. Liège\nB. Ghent")]
    assert (sample.reference, sample.id, sample.subset) == ("B", "7", "fairs")
    assert dataset.unused_columns == ["out.note"]


def test_a_field_of_every_item_may_not_include_the_answer(load_rows):
    row, answer = {"chat": [user(QUESTION), assistant("Ghent")]}, "chat[1].content"
    assert load_rows(row, prompt="{chat[0].content}", answer=answer).samples[0].question == [user(QUESTION)]
    assert "which is the answer" in refusal(load_rows, row, prompt="{chat.content}", answer=answer)


def test_a_rubric_finds_a_nested_field(load_rows):
    [sample] = load_rows(NESTED, prompt="{in.q}", scorer={"judge": {"rubric": "Says {out.note}"}}).samples
    assert sample.row["out.note"] == "n"


def test_double_braces_that_are_no_field_stay(load_rows):
    prompt = '\\frac{{x}}{{y}} {{x}}{{y}} {{"k": 1}} {{ placeholder }}'
    [sample] = load_rows({"x": 1, "y": 2, "answer": 3}, prompt=prompt).samples
    assert sample.question == [user('\\frac{1}{2} 12 {{"k": 1}} {{ placeholder }}')]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("{out}", "which is the answer"),
        ("{{ out.key }}", "which is the answer"),
        ("{in.qq}", "Did you mean 'in.q'?"),
        ("{{ in.q | trim }}", "is not computed"),
    ],
)
def test_a_field_that_shows_the_answer_or_nothing_is_refused(load_rows, field, message):
    assert message in refusal(load_rows, NESTED, prompt="{in.q} " + field, answer="out.key")


@pytest.mark.parametrize(
    ("old", "right"),
    [("answer", "ground_truth"), ("output", "expected_output"), ("answer", "ideal"), ("Answer", "Correct Answer")],
)
def test_two_columns_that_could_be_the_reference_stop_the_plan(load_rows, old, right):
    rows = [{"question": "Who?", old: "Imani", right: "Imani"}, {"question": QUESTION, old: "Liège", right: "Ghent"}]
    message = refusal(load_rows, *rows)
    assert f"{old!r} and {right!r}" in message
    assert message.endswith(f"line 2. Name the right one in the spec, such as answer: {right}.")
    assert load_rows(*rows, answer=right).samples[1].reference == "Ghent"
    assert load_rows(rows[0]).samples[0].reference == "Imani"


def test_a_column_with_another_use_is_no_rival(load_rows):
    row = {"question": QUESTION, "answer": "Ghent", "label": "travel", "reference": "A guide.", "gold": None}
    assert load_rows(row, group_by="label", prompt="{reference} {question}").samples[0].reference == "Ghent"


@pytest.mark.parametrize(
    ("column", "cell"),
    [("ground_truth", "12"), ("solution", "3 * 4\n#### 12"), ("chat", [user("Figs?"), assistant("12")])],
)
def test_a_prompt_may_not_show_the_reference_through_another_column(load_rows, column, cell):
    row = {"question": "Figs?", "answer": "12", column: cell}
    keys = {"prompt": f"{{question}} {{{column}}}", "answer": "answer"}
    assert f"shows {{{column}}}, which holds the answer" in refusal(load_rows, row, **keys)
    assert len(load_rows(row, row | {"answer": "13"}, **keys).samples) == 2


def test_an_earlier_models_reply_is_not_taken_for_the_reference(load_rows):
    assert "has no column 'answer'" in refusal(load_rows, {"user_input": QUESTION, "response": "Liège"})
    assert "has no column 'answer'" in refusal(load_rows, {"input_tokens": 7, "output_token_count": 9})


def test_tools_are_offered_unless_they_are_ignored(load_rows):
    row = {"messages": [user(QUESTION)], "tools": [{"name": "search"}], "system": "Cardiology", "answer": "Ghent"}
    assert [tool["name"] for tool in load_rows(row).samples[0].tools] == ["search"]
    dataset = load_rows(row, ignore_columns=["tools", "system"])
    assert (sent(dataset.samples[0]), dataset.samples[0].tools, dataset.notices) == ([user(QUESTION)], [], [])


def test_a_prompt_sends_only_what_it_names_and_plan_says_so(load_rows):
    dataset = load_rows({"question": QUESTION, "contexts": PASSAGES, "answer": "Ghent"}, prompt="{question}")
    assert dataset.samples[0].question == [user(QUESTION)]
    assert "the model does not see contexts" in dataset.notices[0]


@pytest.mark.parametrize(
    ("cell", "reference", "scorer"),
    [
        ("She has 3*4=<<3*4=12>>12 figs.\n#### 1,200", "1,200", "number"),
        ("Three bags of four make twelve. The answer is 12.", "12", "number"),
        ("It lies on the Scheldt.\nFinal answer: Ghent", "Ghent", "exact"),
        ("Halving gives $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}", "math"),
        ([2, -2], [2, -2], "number"),
        (["12", "a dozen"], ["12", "a dozen"], "exact"),
        ("Answer: 12", "12", "number"),
        ("[[24]]", "[[24]]", "exact"),
        ("[citation needed]", "[citation needed]", "exact"),
    ],
)
def test_a_reference_is_read_for_what_a_reply_must_say(load_rows, cell, reference, scorer):
    dataset = load_rows({"question": QUESTION, "answer": cell})
    assert (dataset.samples[0].reference, dataset.scorer.name) == (reference, scorer)


@pytest.mark.parametrize(
    ("cell", "fix"),
    [
        ({"city": "Ghent", "day": 3}, "answer: answer.FIELD"),
        ('{"city": "Ghent"}', "answer: answer.FIELD"),
        ("[1, 2, 3]", "answer_is: text"),
        ("['Ghent' 'Gent']", "Write it as JSON"),
        ("{'text': array(['Ghent'], dtype=object)}", "Write it as JSON"),
        ("The fair takes place in Ghent this year.", "scorer: judge"),
        ("Three bags of four, so the answer is 12 figs", "scorer: judge"),
        ("She has 3 * 4 = 12 figs", "scorer: judge"),
        ("word " * 30, "scorer: judge"),
    ],
)
def test_a_reference_that_cannot_be_compared_stops_the_plan(load, cell, fix):
    message = refusal(load, as_csv([{"question": QUESTION, "answer": cell}]))
    assert "quiz.csv, line 2" in message
    assert fix in message


def test_answer_is_says_what_a_list_in_a_cell_means(load):
    content = as_csv([{"question": QUESTION, "answer": [1, 2]}])
    assert load(content, answer_is="text").samples[0].reference == "[1, 2]"
    assert load(content, scorer="exact").samples[0].reference == "[1, 2]"
    assert load(content, answer_is="any_of").samples[0].reference == [1, 2]
    assert load(as_csv([{"question": QUESTION, "answer": [4, 4.0]}])).scorer.name == "number"


@pytest.mark.parametrize("cell", ['["Ghent"]', "3 * 4\n#### 12", "contains: Ghent"])
def test_a_users_scorer_gets_the_cell_as_it_is(load, project, cell):
    scorer = project.write("own.py", "def score(response, reference, row):\n    return True\n")
    [sample] = load(as_csv([{"question": QUESTION, "answer": cell}]), scorer=f"{scorer}:score").samples
    assert sample.reference == cell


def test_as_many_answers_as_turns_are_told_apart_by_the_history(load_rows):
    def row(*answers):
        return {"messages": [user("Italy?"), assistant("Rome"), user("China?")], "answer": answers}

    assert len(load_rows(row("Rome", "Beijing")).samples[0].later_turns) == 1
    assert not load_rows(row("Beijing", "Peking"), row("a", "b", "c")).samples[0].later_turns
    assert "answer_is: any_of" in refusal(load_rows, row("Beijing", "Peking"))
    assert not load_rows(row("Beijing", "Peking"), answer_is="any_of").samples[0].later_turns
    assert load_rows(row("Beijing", "Peking"), answer_is="per_turn").samples[0].later_turns


def test_plain_texts_that_end_with_the_answer_are_refused(load_rows):
    assert "Give each its role" in refusal(load_rows, {"messages": [QUESTION, "Ghent"], "answer": "Ghent"})


@pytest.mark.parametrize("answer", ["AC", "C, A", "a;c", "A and C", "Neon|Argon", ["A", "C"], ["Neon", "Argon"]])
@pytest.mark.parametrize("shuffle", [False, True])
def test_several_right_options_become_their_letters(load_rows, answer, shuffle):
    row = {"question": "Noble?", "options": ["Neon", "Iron", "Argon"], "answer": answer}
    [sample] = load_rows(row, scorer={"letters": {"several": True}}, shuffle=shuffle).samples
    shown = sample.question[0]["content"]
    assert {shown.split(f"\n{letter}. ")[1].split()[0] for letter in sample.reference} == {"Neon", "Argon"}
    assert "all the right options" in sample.preamble.instruction


def test_several_options_by_number_need_their_notation(load_rows):
    row = {"question": "Noble?", "options": ["Neon", "Argon", "Iron"], "answer": [1, 2]}
    scorer = {"letters": {"several": True}}
    assert "answer_is: index_from_1" in refusal(load_rows, row, scorer=scorer)
    assert load_rows(row, scorer=scorer, answer_is="index_from_1").samples[0].reference == "AB"


def test_several_right_options_get_the_letters_scorer(load):
    content = "question,A,B,C,answer\nNoble?,Neon,Iron,Argon,AC\nMetal?,Neon,Iron,Argon,B\n"
    assert load(content).scorer.settings == {"several": True}
    assert "scorer: {letters" in refusal(load, content, scorer="exact")
    assert "scorer: {letters" in refusal(load, content.replace("AC", "\"['A', 'C']\""))


def test_each_assertion_is_checked_as_promptfoo_does(project):
    cases = [
        ("icontains: nile", "", "The Nile", 1),
        ("contains: nile", "", "The Nile", 0),
        ("Oxygen", "", "Oxygen", 1),
        ("equals: Oxygen", "", "Not Oxygen", 0),
        ("contains-all: a, b", "not-contains: c", "b a", 1),
        ("contains-all: a, b", "not-contains: c", "b a c", 0),
        ('icontains-any: "1,000", K', "", "1", 0),
        ("starts-with: Yes", r"regex: \d{4}$", "Yes, in 1999", 1),
        ("", "is-json", "NaN", 0),
        ('{"a": 1}', "is-json", '{ "a":1 }', 1),
    ]
    rows = [
        {"question": f"Q{number}", "__expected1": case[0], "__expected2": case[1]} for number, case in enumerate(cases)
    ]
    dataset = {"name": "quiz", "path": project.write("tests.csv", as_csv(rows)).name}
    result = project.run(models=[project.recorded([case[2] for case in cases])], datasets=[dataset])
    assert result.status == 0, result.err
    assert [sample["score"] for sample in project.samples()] == [case[3] for case in cases]


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        ({"__expected": "llm-rubric: is polite"}, {}, "is not supported"),
        ({"__expected": "similar(0.8): Ghent"}, {}, "is not supported"),
        ({"__expected": "regex: ("}, {}, "no regular expression"),
        ({"__expected": "contains:"}, {}, "has no value"),
        ({"__expected": "contains: Ghent", "__prefix": "Be brief."}, {}, "__prefix is not supported"),
        ({"__expected": "contains: Ghent"}, {"scorer": "exact"}, "Set scorer: assertions"),
    ],
)
def test_an_assertion_that_cannot_be_checked_is_refused(load, cells, keys, message):
    assert message in refusal(load, as_csv([{"question": QUESTION, **cells}]), **keys)


def test_a_model_that_repeats_what_it_sees_earns_nothing(project, scripted):
    server = scripted(lambda call: completion("Ghent" if "Ghent" in json.dumps(call.body) else "Nowhere"))
    rows = [{"conversations": [user(QUESTION), assistant("Ghent")], "answer": "Ghent"}]
    dataset = {"name": "quiz", "path": project.jsonl("own.jsonl", rows).name, "messages": "conversations"}
    assert project.run(models=[server.model()], datasets=[dataset]).row()["score"] == 0


def test_a_dry_run_shows_a_whole_prompt_its_reference_and_the_unused_columns(project, scripted):
    server = scripted(lambda call: completion("Ghent"))
    row = {"system": "Be brief.", "question": "Where?\x1b[2J", "answer": "Ghent", "author": "x", "meta": {"year": 1}}
    dataset = {"name": "quiz", "path": project.jsonl("own.jsonl", [row]).name}
    result = project.run("--dry-run", models=[server.model()], datasets=[dataset])
    assert result.out.partition("\n\n")[2].splitlines() == [
        "A prompt:",
        "  [system]",
        "    Be brief.",
        "  [user]",
        "    Reply with the answer alone.",
        "",
        "    Question: Where?\\x1b[2J",
        "    Answer:",
        "Reference: Ghent",
        "Scorer: {exact: {read: committed}}",
        "Unused columns: author, meta",
    ]
    assert not server.calls
