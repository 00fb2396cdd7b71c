"""`limit` draws fairly, `first` takes the head, and repeats are bought only where they can differ."""

import json
import random

import pytest

from airflow_compass.datasets import load_dataset
from airflow_compass.spec import DatasetSpec
from tests.support import tiny
from tests.support.servers import completion

ROWS = [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(200)]


@pytest.fixture
def draw(project):
    """Return a function that loads the rows with a limit, and gives the numbers of those that were drawn."""

    def draw_numbers(limit, rows=ROWS, seed=0, path=None, **keys):
        path = path or project.jsonl("quiz.jsonl", rows)
        samples = load_dataset(DatasetSpec(name="quiz", path=str(path), limit=limit, **keys), seed).samples
        return [int(sample.question[-1]["content"].split("What is ")[1].split()[0]) for sample in samples]

    return draw_numbers


def test_a_model_that_always_says_a_gets_no_full_marks_on_a_sorted_benchmark(project, scripted, data_dir):
    model = scripted(lambda call: completion("The answer is A.")).model()
    datasets = [{"name": key, "from": "pubmedqa", key: 100} for key in ("limit", "first")]
    result = project.run(models=[model], datasets=datasets)
    assert result.row(dataset="limit")["low"] < 55.2 < result.row(dataset="limit")["high"]
    assert result.row(dataset="first")["score"] == 100


def test_a_larger_draw_contains_a_smaller_and_the_seed_changes_it(draw):
    assert set(draw(10)) < set(draw(11)) < set(draw(60)) < set(draw(500)) == set(range(200))
    assert draw(10) != draw(10, seed=1)


def test_each_part_of_a_file_is_as_likely_to_be_drawn(draw):
    quarters = [number // 50 for seed in range(40) for number in draw(20, seed=seed)]
    assert [quarters.count(quarter) for quarter in range(4)] == pytest.approx([200] * 4, abs=40)


def test_a_draw_depends_on_the_questions_alone(project, draw):
    expected = draw(20)
    assert sorted(draw(20, random.Random(0).sample(ROWS, len(ROWS)))) == expected
    assert draw(20, [row | {"answer": 0, "note": n} for n, row in enumerate(ROWS)]) == expected
    assert draw(20, prompt="Please: {question}", shots=2, scorer="exact") == expected
    lines = ["Answer;QUESTION", *(f"{row['answer']}; {row['question']} " for row in ROWS)]
    assert draw(20, path=project.write("quiz.csv", "\r\n".join(lines))) == expected
    assert len(set(draw(20, [*ROWS, {"question": "What is 900 + 1?", "answer": 901}])) - set(expected)) <= 1


def test_equal_rows_are_drawn_one_by_one(draw):
    assert 5 <= draw(20, [ROWS[0]] * 100 + [ROWS[1]] * 100).count(0) <= 15


def test_limit_draws_in_each_subset_and_among_the_first(draw):
    rows = [row | {"part": "a" if n < 195 else "b"} for n, row in enumerate(ROWS)]
    assert [number >= 195 for number in draw(7, rows, group_by="part")] == [False] * 7 + [True] * 5
    numbers = draw(5, first=30)
    assert len(numbers) == 5
    assert 5 < max(numbers) < 30


def test_a_drawn_sample_keeps_its_index_in_any_shard(project):
    project.jsonl("quiz.jsonl", ROWS)
    model = project.recorded([str(n + 1) for n in range(200)])
    quiz = {"name": "quiz", "path": "quiz.jsonl", "limit": 30}
    result = project.run(models=[model], datasets=[quiz], sharding={"max_samples": 7})
    assert result.row()["score"] == 100
    assert result.row()["samples"] == 30
    assert all(sample["reference"] == sample["index"] + 1 for sample in project.samples())
    assert max(sample["index"] for sample in project.samples()) > 100


def test_a_limit_that_leaves_everything_keeps_the_protocol(project):
    model = project.recorded(["4"] * 5, "sums")
    rows = [project.run(models=[model], datasets=[project.sums(5, **keys)]).row() for keys in ({}, {"limit": 9})]
    assert rows[0]["protocol"] == rows[1]["protocol"]


class TestRepeats:
    def test_without_a_temperature_plan_asks_for_one(self, project, fake_llm):
        server = fake_llm()
        result = project.run(models=[server.model()], datasets=[project.sums(repeats=16)])
        assert result.status == 2
        assert "temperature: 0.7" in result.err
        assert server.stats["completions"] == 0

    @pytest.mark.parametrize(
        "keys",
        [
            {"generation": {"temperature": 0.6}},
            {"generation": {"temperature": 0}},
            {"options": {"extra_body": {"temperature": None}}},
            {"model": "o3"},
            {"backend": "anthropic"},
        ],
        ids=str,
    )
    def test_plan_accepts_an_explicit_temperature_or_a_model_that_samples_anyway(self, project, keys):
        options = {"check_model": False, **keys.get("options", {})}
        model = {"name": "m", "backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1", **keys}
        result = project.run("--dry-run", models=[model | {"options": options}], datasets=[project.sums(repeats=4)])
        assert result.status == 0, result.err

    def test_likelihoods_are_not_repeated(self, project):
        model = {"name": "m", "backend": "transformers", "model": tiny.save_model(project.folder / "model")}
        project.write("quiz.jsonl", json.dumps({"question": "Sky?", "A": "blue", "B": "foot", "answer": "A"}))
        quiz = {"name": "quiz", "path": "quiz.jsonl", "method": "loglikelihood", "repeats": 2}
        assert "Remove repeats" in project.run(models=[model], datasets=[quiz]).err

    def test_a_built_in_model_config_sets_no_explicit_temperature(self, project, scripted, monkeypatch):
        monkeypatch.setenv("OPENAI_BASE_URL", scripted(None, listing=completion("")).url)
        flags = ["--custom-dataset-path", project.folder / project.sums()["path"], "--dataset-num-runs", 4]
        result = project.compass("run", "--models", "gpt_4o", *flags, "-w", project.work_dir, "--dry-run")
        assert result.status == 2
        assert "without a temperature" in result.err
