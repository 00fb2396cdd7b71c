"""A user's own file becomes the right samples, or is refused with its name and line."""

import gzip
import json
import re

import pytest

from airflow_compass import CompassError
from airflow_compass.datasets.loading import source_rows
from tests.support.servers import completion

QUIZ_CSV = 'question,A,B,answer\n"两行\n的问题, 是吗?",None,007,B\nPlain,NA,1.10,A\n'


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_cells_stay_text(load):
    first, second = load(QUIZ_CSV).samples
    assert first.question[0]["content"] == "Question: 两行\n的问题, 是吗?\nA. None\nB. 007\nAnswer:"
    assert first.reference == "B"
    assert second.choices == ["NA", "1.10"]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (QUIZ_CSV.encode("utf-8-sig"), {}),
        (QUIZ_CSV.encode("utf-16"), {}),
        (QUIZ_CSV.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (QUIZ_CSV.encode("gb18030"), {"encoding": "gb18030"}),
        (gzip.compress(QUIZ_CSV.encode(), mtime=0), {"name": "quiz.csv.gz"}),
        (QUIZ_CSV.replace("\n", "\r\n"), {}),
        (QUIZ_CSV.replace(",", ";").replace("; ", ", "), {}),
        (QUIZ_CSV.replace(",", "\t").replace("\t ", ", "), {"name": "quiz.tsv"}),
        (f"sep=,\n{QUIZ_CSV}", {}),
        (f"My quiz,,,\n\n{QUIZ_CSV},,,\n\n", {}),
        (QUIZ_CSV.replace("question,A,B,answer", "Question, a, b, ANSWER,"), {}),
        (QUIZ_CSV.replace(",B\n", ",(b)\n").replace(",A\n", ",NA\n"), {}),
        (QUIZ_CSV.replace(",B\n", ",B. 007\n"), {}),
        (QUIZ_CSV.replace(",B\n", ",1\n").replace(",A\n", ",0\n"), {}),
        (QUIZ_CSV.replace(",B\n", ",2\n").replace(",A\n", ",1\n"), {}),
    ],
)
def test_a_file_saved_another_way_gives_the_same_samples(load, content, keys):
    assert load(content, **keys).samples == load(QUIZ_CSV).samples


def test_json_gives_the_same_samples_as_csv(load):
    rows = [
        {"question": "两行\n的问题, 是吗?", "choices": ["None", "007"], "answer": 1},
        {"question": "Plain", "choices": {"A": "NA", "B": "1.10"}, "answer": 0},
    ]
    for name, content in (
        ("q.jsonl", json_lines(*rows)),
        ("q.json", json.dumps(rows, indent=2)),
        ("q.json", json_lines(*rows)),
    ):
        assert load(content, name).samples == load(QUIZ_CSV).samples


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "", "holds no rows"),
        ("q.csv", "question,answer\n", "holds no rows"),
        ("q.csv", "question,answer\nfine,1\n1, 2 or 3?,1\n", "line 3: 3 cells, but the header on line 1 has 2"),
        ("q.csv", 'question,answer\n"open,1\nnext,2\n', "line 2: a quoted cell is not closed"),
        ("q.csv", "question,answer,answer\nq,1,2\n", "two columns are named 'answer'"),
        ("q.csv", "question,answer\nq,1\nr,\n", "line 3: the answer is empty"),
        ("q.csv", "question,answer\n,1\n", "line 2: the question is empty"),
        ("q.csv", "question;answer\nq;1\nr;2\ns;1,5\n", "line 4: most answers are numbers, but '1,5' is not"),
        ("q.csv", "question,answer\nété,1\n".encode() + "café,2\n".encode("cp1252"), "line 3: this is not utf-8 text"),
        ("q.csv", "question,A,B,answer\nq,x,y,C\n", "line 2: the answer 'C' names none of the 2 options"),
        ("q.csv", "question,A,B,C,answer\nq,x,,z,A\n", "line 2: option B is empty"),
        ("q.csv", "question,A,B,C,answer\nq,x,y,z,1\n", "answer_is: index_from_0, or answer_is: index_from_1"),
        ("q.csv", "question,choices,answer\nq,['x' 'y' 'z'],A\n", "must hold a list"),
        ("q.csv", "text,answer\nq,1\n", "has no column 'question'"),
        ("q.jsonl", '{"question": "q", "answer": 1}\n{"question": }\n', "line 2: not valid JSON"),
        ("q.jsonl", '{"question": "q", "answer": 1}\n\n{"question": "r"}\n', "line 3: there is no column 'answer'"),
        ("q.jsonl", '{"question": "q", "answer": 1, "answer": 2}\n', "line 1: the key 'answer' appears twice"),
        ("q.jsonl", '{"question": "\\ud83d", "answer": 1}\n', "half of a character"),
        ("q.jsonl", "[" * 5000, "nested more than"),
        ("q.pdf", "", "must end in one of"),
    ],
)
def test_a_flaw_is_named_with_its_file_and_line(load, name, content, message):
    with pytest.raises(CompassError) as caught:
        load(content, name)
    assert name in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(("answers", "scorer"), [(["1", "-2.5", '"1,000"'], "number"), (["007", "yes", "no"], "exact")])
def test_the_default_scorer_fits_the_references(load, answers, scorer):
    assert load("question,answer\n" + "".join(f"q,{answer}\n" for answer in answers)).scorer.name == scorer


def test_only_columns_are_filled_in_and_only_once(load):
    prompt = 'Put {question} in \\boxed{answer} as {"x": 1}, \\frac{a}{bc}, {note}{note}'
    [sample] = load(json_lines({"question": "{note}", "note": "n", "answer": "1"}), "q.jsonl", prompt=prompt).samples
    assert sample.question[0]["content"] == 'Put {note} in \\boxed{answer} as {"x": 1}, \\frac{a}{bc}, nn'


def test_options_that_the_prompt_leaves_out_are_appended_or_scored_as_text(load):
    generated = load(QUIZ_CSV, prompt="{question}")
    assert generated.samples[1].question[0]["content"] == "Plain\nA. NA\nB. 1.10"
    assert "listed after it" in generated.notices[0]
    assert load(QUIZ_CSV, prompt="{question}", method="loglikelihood").samples[1].continuations == ["NA", "1.10"]
    assert load(QUIZ_CSV, method="loglikelihood").samples[1].continuations == ["A", "B"]


def test_a_system_message_stands_once_before_the_examples(load):
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{question}"}]
    sample = load("question,answer\none,1\ntwo,2\n", prompt=prompt, shots=1).samples[0]
    assert sample.preamble.system == prompt[:1]
    assert sample.preamble.examples == [[{"role": "user", "content": "two"}, {"role": "assistant", "content": "2"}]]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("examples", [False, True])
def test_a_question_is_never_its_own_example(load, project, seed, examples):
    keys = {"examples": str(project.folder / "quiz.csv")} if examples else {}
    for sample in load("question,answer\nsame,1\nSame ,1\nother,2\n", seed=seed, shots=1, **keys).samples:
        [[example, _]] = sample.preamble.examples
        assert example["content"].casefold() != sample.question[0]["content"].casefold()


def test_a_multiple_choice_question_is_never_its_own_example(load, project):
    examples = project.write("examples.csv", "question,A,B,answer\nSAME,x,Last  Words,A\nother,x,last words,B\n")
    same, new = load("question,A,B,answer\nsame,x,last words,A\nnew,x,y,A\n", examples=str(examples), shots=1).samples
    assert "other" in same.preamble.examples[0][0]["content"]
    assert "SAME" in new.preamble.examples[0][0]["content"]


def test_source_rows_are_those_behind_the_samples_even_between_rotations(load):
    rows = [
        "index,question,A,B,answer,image",
        "1,one,x,y,A,",
        "1000001,one,y,x,B,",
        "2,two,x,y,A,",
        "1000002,two,y,x,B,",
    ]
    assert [row.place for row in source_rows(load("\n".join(rows)))] == ["line 2", "line 4"]


def test_examples_depend_on_the_seed_and_not_on_order_or_limit(load):
    def preambles(numbers, **keys):
        samples = load(
            "question,answer\n" + "".join(f"q{number},{number}\n" for number in numbers), shots=3, **keys
        ).samples
        return {sample.reference: sample.preamble.digest for sample in samples}

    assert preambles(range(30)) == preambles(reversed(range(30)))
    assert preambles(range(30), limit=4).items() <= preambles(range(30)).items()
    assert preambles(range(30), seed=1) != preambles(range(30))


def test_a_repeated_id_is_refused(load):
    with pytest.raises(CompassError, match="line 3: the id 'a' is also that of line 2"):
        load("key,question,answer\na,q,1\na,r,2\n", id="key")


def test_columns_named_a_and_b_are_options_only_if_the_answers_name_them(load):
    [sample] = load("a,b,answer\n20,30,50\n", prompt="{a} + {b}").samples
    assert sample.choices == []
    assert sample.question[0]["content"] == "20 + 30"
    assert load(QUIZ_CSV, scorer="exact").samples == load(QUIZ_CSV).samples


@pytest.mark.parametrize("keys", [{"shuffle": True}, {"scorer": {"choice": {"circular": True}}}])
def test_options_that_a_prompt_names_by_column_move_with_the_reference(project, scripted, keys):
    rows = [{"question": f"Q{number}", "A": "right", "B": "x", "C": "y", "answer": "A"} for number in range(8)]
    server = scripted(lambda call: completion(re.search(r"(\w)=right", call.body["messages"][-1]["content"])[1]))
    dataset = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "prompt": "{question} A={A} B={B} C={C}"}
    result = project.run(models=[server.model()], datasets=[dataset | keys | {"shots": 1, "solution": "{answer}"}])
    assert result.row()["score"] == 100
    assert len({line["reference"] for line in project.samples()}) == 3
    example, solution = (message["content"] for message in server.calls[0].body["messages"][:2])
    assert f"{solution}=right" in example
