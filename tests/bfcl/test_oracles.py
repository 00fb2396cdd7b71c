"""Real models' calls on BFCL, against the verdicts that the authors' checker gave them."""

import re
from collections import Counter

import pytest

from airflow_compass.datasets import load_dataset, registry
from airflow_compass.datasets.rows import Row
from airflow_compass.records import Reply, Sample
from airflow_compass.records.tool_shapes import read_call
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer
from airflow_compass.spec import DatasetSpec
from tests.bfcl.stored import as_calls, gpt_oss_results, read_json_lines, recorded_line, run_recorded

GPT_OSS_RIGHT = {"simple_python": 343, "multiple": 174, "irrelevance": 210, "live_simple": 206}
GPT_4O_RIGHT = {
    "simple": 366,
    "multiple_function": 181,
    "parallel_function": 186,
    "parallel_multiple_function": 169,
    "relevance": 211,
}


def test_gpt_oss_gets_the_stored_verdict_on_each_single_turn_question(project, data_dir):
    subsets = list(GPT_OSS_RIGHT)
    results, wrong = {}, set()
    for subset in subsets:
        subset_results, subset_wrong = gpt_oss_results(data_dir, subset)
        results |= subset_results
        wrong |= subset_wrong
    samples = load_dataset(DatasetSpec(name="bfcl", subsets=subsets), 0).samples

    run = run_recorded(project, [recorded_line(sample, results[sample.id]) for sample in samples], subsets=subsets)

    assert run.status == 0, run.err
    scored = project.samples()
    assert {sample["id"] for sample in scored if sample["status"] != "correct"} == wrong
    assert Counter(sample["subset"] for sample in scored if sample["status"] == "correct") == GPT_OSS_RIGHT
    assert all(sample["note"] for sample in scored if sample["status"] == "wrong")


def first_version_sample(question, answers, category):
    """Put a question of BFCL v1 into the shape of v4. There, repeated calls of a function have numbered names."""
    functions = question["function"] if isinstance(question["function"], list) else [question["function"]]
    names = [function["name"] for function in functions]
    calls = []
    for name, accepted in answers.get(question["id"], {}).items():
        if len(names) == 1:
            name = names[0]
        name = name if name in names else re.sub(r"_\d+$", "", name)
        if name not in names:
            # In one answer a parameter has slipped out among the calls, so that no reply has enough of them.
            functions.append(functions[0] | {"name": name})
        calls.append({name: accepted})
    values = {
        "id": question["id"],
        "category": "irrelevance" if category == "relevance" else category,
        "question": [[{"role": "user", "content": question["question"]}]],
        "function": functions,
        "ground_truth": calls,
    }
    return Sample(index=0, **registry.find("bfcl").sample_fields(Row(values, "v1", question["id"])))


@pytest.mark.parametrize("category", GPT_4O_RIGHT)
def test_gpt_4o_gets_the_published_verdict_on_each_question_of_the_first_version(category, data_dir):
    data = data_dir / "ShishirPatil/gorilla/berkeley-function-call-leaderboard/data"
    run = data_dir / "HuanzhiMao/BFCL-Result/2024-08-11"
    stem = f"gorilla_openfunctions_v1_test_{category}"
    answer_lines = [] if category == "relevance" else read_json_lines(data / f"possible_answer/{stem}.json")
    answers = {line["id"]: line["ground_truth"] for line in answer_lines}
    results = read_json_lines(run / f"result/gpt-4o-2024-08-06-FC/{stem}_result.json")
    results.sort(key=lambda line: int(line["id"].rpartition("_")[2]))
    _totals, *failures = read_json_lines(run / f"score/gpt-4o-2024-08-06-FC/{category}_score.json")

    scorer = open_scorer(plan_scorer("bfcl", "test"))
    wrong = set()
    for number, (question, line) in enumerate(zip(read_json_lines(data / f"{stem}.json"), results, strict=True), 1):
        reply = Reply(tool_calls=[read_call(call) for call in as_calls(line["result"])])
        if not scorer.score(Attempt(first_version_sample(question, answers, category), reply)).primary:
            wrong.add(number)

    published = {line["id"] for line in failures}
    assert len(results) - len(published) == GPT_4O_RIGHT[category]
    # Where no function fits, it once calls "python" with a program in place of arguments. The authors see no call.
    assert wrong == published | ({69} if category == "relevance" else set())


def test_gpt_oss_gets_the_stored_verdict_on_each_multi_turn_episode(project, data_dir, bfcl_python):
    results, wrong = gpt_oss_results(data_dir, "multi_turn_base")
    lines = []
    for sample in load_dataset(DatasetSpec(name="bfcl", subsets=["multi_turn_base"]), 0).samples:
        steps = [step for turn in results[sample.id] for step in turn]
        lines += [recorded_line(sample, step, number) for number, step in enumerate(steps, 1)]

    run = run_recorded(project, lines, subsets=["multi_turn_base"])

    assert run.status == 0, run.err
    scored = project.samples()
    assert {sample["id"] for sample in scored if sample["status"] != "correct"} == wrong
    assert run.row()["score"] == pytest.approx(100 * 124 / 200)
