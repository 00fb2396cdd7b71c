"""Repeats, groups, suites and circular evaluation."""

import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_compass import Spec
from airflow_compass.spec.suites import SUITES
from airflow_compass.stats.repeats import estimators


def recorded_models(project, **datasets):
    """Each dataset lists a text for each question, whose characters are the replies to its repeats."""
    lines = [
        {"dataset": name, "index": index, "repeat": repeat, "response": text}
        for name, questions in datasets.items()
        for index, texts in enumerate(questions)
        for repeat, text in enumerate(texts)
    ]
    return [{"name": "m", "backend": "recorded", "model": project.jsonl("replies.jsonl", lines).name}]


def dataset_of_ones(project, name, count, **keys):
    """A dataset whose references are all 1."""
    rows = [{"question": f"Question {number}?", "answer": 1} for number in range(count)]
    return {"name": name, "path": project.jsonl(f"{name}.jsonl", rows).name, **keys}


@given(st.lists(st.booleans(), min_size=4, max_size=8))
def test_the_estimators_equal_counting_every_draw(outcomes):
    draws = [sum(draw) for draw in itertools.combinations(outcomes, 4)]
    at_least = [sum(right >= wanted for right in draws) / len(draws) for wanted in range(5)]
    estimates = [estimate(len(outcomes), sum(outcomes)) for estimate in estimators(len(outcomes), [4]).values()]
    assert estimates == pytest.approx([at_least[1], *at_least[1:], (at_least[3] + at_least[4]) / 2, at_least[4]])


def test_repeats_give_avg_pass_and_g_pass(project):
    result = project.run(
        models=recorded_models(project, quiz=["1111", "1000"]),
        datasets=[dataset_of_ones(project, "quiz", 2, repeats=4, k=[2])],
    )
    scores = {row["metric"]: row["score"] for row in result.summary["rows"]}
    assert [scores[name] for name in ("accuracy", "avg@4", "pass@2", "G-Pass@2_1.0")] == [62.5, 62.5, 75, 50]


def test_groups_average_their_datasets_and_one_missing_blanks_them(project):
    datasets = [dataset_of_ones(project, "a", 2), dataset_of_ones(project, "b", 4)]
    groups = {"plain": ["a", "b"], "weighted": {"a": 3, "b": 1}}
    result = project.run(models=recorded_models(project, a="11", b="1000"), datasets=datasets, groups=groups)
    assert [(row["dataset"], row["score"]) for row in result.summary["rows"] if row["group"]] == [
        ("plain", 62.5),
        ("weighted", 81.25),
    ]
    margins = [result.row(dataset=name)["score"] - result.row(dataset=name)["low"] for name in ("a", "b", "plain")]
    assert margins[2] == pytest.approx(math.hypot(*margins[:2]) / 2)
    incomplete = project.run(models=recorded_models(project, a="11", b="100"), datasets=datasets, groups=groups)
    assert incomplete.row(group=True)["score"] is None


def test_a_suite_stands_for_its_datasets_and_their_group():
    spec = Spec(
        models=[{"name": "m", "backend": "openai", "model": "m"}],
        datasets=[{"suite": "math", "limit": 3}, {"name": "gsm8k", "shots": 0}, "math"],
    )
    limits = {dataset.name: dataset.limit for dataset in spec.datasets}
    assert limits == dict.fromkeys(SUITES["math"], 3) | {"gsm8k": None, "math": None}
    assert list(spec.groups["math_suite"]) == SUITES["math"]


def test_circular_evaluation_needs_every_rotation(project):
    rows = [{"question": f"{number}?", "options": ["right", "no", "nor"], "answer": "A"} for number in range(2)]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": {"choice": {"circular": True}}}
    result = project.run(models=recorded_models(project, quiz=["ACB", "AAA"]), datasets=[quiz])
    assert {row["metric"]: round(row["score"]) for row in result.summary["rows"]} == {
        "circular_accuracy": 50,
        "accuracy": 67,
    }
    assert "A. no\nB. nor\nC. right" in project.samples()[1]["prompt"][0]["content"]
