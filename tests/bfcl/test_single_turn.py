"""BFCL's single-turn categories: what a model is sent, and what its reply earns."""

import json
import random
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from airflow_compass.datasets import load_dataset, registry
from airflow_compass.datasets.trial import right_attempt, sample_label, try_scorer
from airflow_compass.errors import InputError
from airflow_compass.records import Reply
from airflow_compass.records.tool_shapes import read_call
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer
from airflow_compass.scoring.bfcl.literals import read_javascript
from airflow_compass.spec import DatasetSpec
from tests.bfcl.mutations import mutated_calls
from tests.support.tool_server import ToolServer, call

SCORER = open_scorer(plan_scorer("bfcl", "test"))


@pytest.fixture(scope="module")
def dataset(data_dir):
    return load_dataset(DatasetSpec(name="bfcl"), 0)


@pytest.fixture(scope="module")
def samples(dataset):
    return {sample.id: sample for sample in dataset.samples}


def score(sample, *calls, **fields):
    return SCORER.score(Attempt(sample, Reply(tool_calls=list(map(read_call, calls)), **fields)))


def test_plain_bfcl_is_the_thirteen_single_turn_categories_in_the_files_order(dataset, samples):
    assert (len(dataset.subsets), len(samples), dataset.environment) == (13, 3641, None)
    assert all(sample.id.rpartition("_")[0] == sample.subset for sample in samples.values())
    assert [sample.id for sample in dataset.samples[:400]] == [f"simple_python_{index}" for index in range(400)]


def test_a_larger_draw_contains_a_smaller_one(data_dir):
    def drawn(limit):
        dataset = load_dataset(DatasetSpec(name="bfcl", subsets=["live_parallel"], limit=limit), 0)
        return {sample.index for sample in dataset.samples}

    assert drawn(3) < drawn(8) != set(range(8))


def test_roles_alternate_in_every_question(samples):
    for sample in samples.values():
        roles = [message["role"] for message in sample.question]
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]


def test_each_reference_earns_full_marks_unless_it_is_known_to_be_faulty(dataset, samples):
    attempts = [right_attempt(SCORER, sample, "gen") for sample in samples.values()]
    missed = {sample_label(attempt.sample) for attempt in attempts if not SCORER.score(attempt).primary}
    assert missed == set(registry.find("bfcl").faulty)
    assert try_scorer(dataset) == []


def test_the_verdicts_equal_the_authors_on_seeded_mutations_in_each_category(samples, bfcl_python):
    rng = random.Random(0)
    with_answers = [sample for sample in samples.values() if sample.row["expects"] == "calls"]
    sizes = Counter(sample.subset for sample in with_answers)
    cases, ours = defaultdict(list), []
    for sample in with_answers:
        count = 1100 if sample.row["language"] == "python" else 4000
        for _ in range(count // sizes[sample.subset]):
            calls = mutated_calls(sample, rng)
            cases[sample.subset].append((sample.index, calls))
            ours.append((sample.id, calls, score(sample, *calls).primary == 1))

    command = [bfcl_python, Path(__file__).with_name("authors_checker.py")]
    theirs = json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))

    assert [case for case, verdict in zip(ours, theirs, strict=True) if case[2] != verdict] == []
    assert 0.2 < sum(theirs) / len(theirs) < 0.5


def test_tools_are_json_schema_with_the_authors_hints(samples):
    [python], [java] = samples["simple_python_13"].tools, samples["simple_java_22"].tools
    assert python["description"].endswith(" Note that the provided function is in Python 3 syntax.")
    assert python["parameters"]["type"] == "object"
    assert python["parameters"]["properties"]["interval"]["items"] == {"type": "number"}
    assert java["description"].endswith(" is in Java 8 SDK syntax.")
    assert {parameter["type"] for parameter in java["parameters"]["properties"].values()} == {"string"}
    assert "ArrayList type parameter in string representation. The list elements are of type long" in str(java)


@pytest.mark.parametrize(
    ("name", "arguments", "note"),
    [
        ("math.factorial", {"number": 5}, None),
        ("math_factorial", {"number": 5}, None),
        ("factorial", {"number": 5}, "It calls factorial, where it should call math.factorial."),
        ("math.factorial", {"number": 6}, "math.factorial: number is 6, but should be 5."),
        ("math.factorial", {"number": "5"}, 'math.factorial: number is "5", which is not of the type integer.'),
        ("math.factorial", {"n": 5}, "math.factorial: number is missing; n is not expected."),
        ("math.factorial", '{"number": 5', 'A call is malformed: "{\\"number\\": 5".'),
    ],
)
def test_a_note_says_why_a_call_is_wrong(samples, name, arguments, note):
    result = score(samples["simple_python_1"], {"name": name, "arguments": arguments})
    assert (result.primary, result.note) == (float(note is None), note)


@pytest.mark.parametrize(
    ("calls", "fields", "irrelevance", "relevance"),
    [
        ([], {"text": "No function can."}, "right", "wrong"),
        ([], {}, "right", "unanswered"),
        ([], {"refused": True}, "right", "unanswered"),
        ([], {"reasoning": "First I", "cut_off": True}, "unanswered", "unanswered"),
        ([], {"text": "I will now", "cut_off": True}, "unanswered", "unanswered"),
        ([{"name": "anything"}], {}, "wrong", "right"),
        ([{"name": "anything", "arguments": "{"}], {}, "wrong", "wrong"),
    ],
)
def test_what_a_reply_earns_where_only_calling_or_not_counts(samples, calls, fields, irrelevance, relevance):
    def status(sample):
        result = score(sample, *calls, **fields)
        return ("right" if result.primary else "wrong") if result.has_answer else "unanswered"

    assert (status(samples["irrelevance_0"]), status(samples["live_relevance_0-0-0"])) == (irrelevance, relevance)


def test_huge_and_unclosed_values_are_simply_wrong(samples):
    unclosed = "[" + "[1], " * 200
    assert read_javascript(unclosed, "array", "integer") == ["[1"]
    assert read_javascript("9" * 5000, "integer") == "9" * 5000
    arguments = {"numbers": [10**400]}
    assert score(samples["simple_python_82"], {"name": "calculate_average", "arguments": arguments}).primary == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"subsets": ["memory_kv"]}, "memory_kv is not supported, since its questions depend on"),
        ({"subsets": ["multiple", "web_search"]}, "web_search is not supported, since it searches the live web"),
        ({"subsets": ["format_sensitivity"]}, "format_sensitivity is not supported, since it varies a prompt"),
        ({"subsets": ["simple_pyton"]}, "no subset 'simple_pyton'.*simple_python"),
        ({"shots": 2}, "Remove shots"),
        ({"method": "ppl"}, "Remove method"),
        ({"max_steps": 5}, "none of its subsets takes several steps"),
    ],
)
def test_what_cannot_be_run_is_refused_with_the_reason(keys, message):
    with pytest.raises(InputError, match=message):
        load_dataset(DatasetSpec(name="bfcl", **keys), 0)


def test_a_served_model_gets_each_questions_messages_as_they_are(project, samples):
    sample = samples["live_simple_58-27-0"]
    system, question = (message["content"] for message in (*sample.preamble.system, *sample.question))
    with ToolServer(lambda body: call("math_factorial", number=5)) as server:
        datasets = [
            {"name": "bfcl", "subsets": ["simple_python"], "first": 2},
            {"name": "live", "from": "bfcl", "subsets": ["live_simple"], "first": 59},
        ]
        run = project.run(models=[server.model()], datasets=datasets)

    assert run.status == 0, run.err
    assert run.row(dataset="bfcl")["score"] == 50
    sent = [[(message["role"], message["content"]) for message in body["messages"]] for body in server.bodies]
    assert [("system", system), ("user", question)] in sent
