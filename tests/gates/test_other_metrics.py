"""Regression gates on scores that are not a plain mean of samples."""

import math
import random

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from scipy.stats import bootstrap

from airflow_compass.records import Option, Reply
from airflow_compass.results.reader import RunReader
from airflow_compass.scoring import plan_scorer
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.gate import decide_gates
from airflow_compass.stages.summarize import summarize_run
from airflow_compass.store import find_run
from tests.support.quizzes import decision_of

GATE = {"model": "new", "baseline": "old", "max_drop": 1}


def write_quiz(project, answers, **keys):
    rows = [{"question": f"q{number}", "answer": answer} for number, answer in enumerate(answers)]
    return {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, **keys}


def recorded_model(project, name, lines):
    path = project.jsonl(f"{name}.jsonl", [{"dataset": "quiz", **line} for line in lines])
    return {"name": name, "backend": "recorded", "model": path.name}


def edit_planned_quiz(run, **fields):
    """Change the stored plan's dataset in a way that a spec with recorded replies cannot ask for."""
    plan = run.plan()
    plan.datasets["quiz"] = plan.datasets["quiz"].model_copy(update=fields)
    (run.location / "configs/plan.json").write(plan.model_dump_json().encode())
    return plan


def test_bleu_is_paired_as_a_bootstrap_would_pair_it(project):
    rng = random.Random(0)

    def random_sentence():
        return " ".join(f"w{rng.randrange(500)}" for _ in range(rng.randint(5, 30)))

    def corrupt(text, share):
        return " ".join("x" if rng.random() < share else word for word in text.split())

    references = [random_sentence() for _ in range(300)]
    old_replies = [corrupt(text, share=rng.random() / 2) for text in references]
    new_replies = [corrupt(text, share=0.02) for text in old_replies]
    models = [project.recorded(old_replies, name="old"), project.recorded(new_replies, name="new")]
    result = project.run(models=models, datasets=[write_quiz(project, references, scorer="bleu")], gates=[GATE])
    comparison = decision_of(result)["checks"][0]["comparison"]

    bleu = BLEU()
    old_counts = np.array(bleu._extract_corpus_statistics(old_replies, [references]))
    new_counts = np.array(bleu._extract_corpus_statistics(new_replies, [references]))

    def bleu_of(counts):
        return bleu._compute_score_from_stats(counts.sum(0).tolist()).score

    def difference(indexes):
        return bleu_of(new_counts[indexes]) - bleu_of(old_counts[indexes])

    expected = bootstrap([np.arange(300)], difference, n_resamples=2000, rng=0).confidence_interval
    assert result.status == 3
    assert comparison["difference"] == pytest.approx(difference(np.arange(300)))
    assert (comparison["low"], comparison["high"]) == pytest.approx(tuple(expected), abs=0.15)


@pytest.mark.parametrize(("rise", "verdict", "worse"), [(0.1, "fail", 30), (-0.1, "pass", 0)])
def test_a_steady_rise_in_perplexity_fails_although_the_intervals_overlap(project, rise, verdict, worse):
    models = [project.recorded([name] * 30, name=name) for name in ("old", "new")]
    run = find_run(str(project.run(models=models, datasets=[write_quiz(project, [1] * 30)], gates=[GATE]).folder))
    plan = edit_planned_quiz(run, scorer=plan_scorer("perplexity", "quiz"), metrics=["perplexity", "bits_per_byte"])
    losses = np.linspace(2, 4, 30)
    for shard, shift in zip(plan.shards, (0, rise), strict=True):
        options = [Option(text="", logprob=-loss - shift, tokens=10) for loss in losses]
        run.write_replies(shard, [Reply(prompt="text", options=[option]) for option in options], {})
        evaluate_shard(run, plan, shard)

    old, new = (row for row in summarize_run(RunReader(run)).rows if row.primary)
    [check] = decide_gates(RunReader(run)).checks
    assert max(old.low, new.low) < min(old.high, new.high)
    assert (check.verdict, check.comparison.worse) == (verdict, worse)
    assert check.comparison.difference == pytest.approx(math.exp(3 + rise) - math.exp(3))


def test_pass_at_k_is_paired_by_question(project):
    def model_with_right_repeats(name, counts):
        lines = [
            {"index": index, "repeat": repeat, "response": "1" if repeat < count else "2"}
            for index, count in enumerate(counts)
            for repeat in range(4)
        ]
        return recorded_model(project, name, lines)

    result = project.run(
        models=[
            model_with_right_repeats("old", [4, 3, 1, 1, 0, 2, 1, 1]),
            model_with_right_repeats("new", [4, 1, 0, 0, 0, 2, 0, 1]),
        ],
        datasets=[write_quiz(project, [1] * 8, repeats=4)],
        gates=[GATE | {"metric": "pass@4"}, GATE | {"metric": "avg@4"}],
    )
    any_right, mean = (check["comparison"] for check in decision_of(result)["checks"])
    assert (any_right["test"], any_right["difference"], any_right["worse"]) == ("mcnemar", -37.5, 3)
    assert (mean["test"], mean["difference"], mean["worse"]) == ("t", -100 * 5 / 32, 4)


@pytest.mark.parametrize(
    ("average", "sizes", "test", "difference"),
    [
        ("samples", {"a": 10, "b": 30}, "mcnemar", -25),
        ("subsets", {"a": 10, "b": 30}, "t", -50),
        ("subsets", {"a": 20, "b": 20}, "mcnemar", -50),
    ],
)
def test_gains_are_averaged_as_the_dataset_averages_its_scores(project, average, sizes, test, difference):
    samples = [{"subset": subset, "index": index} for subset, size in sizes.items() for index in range(size)]
    rows = [{"question": str(sample), "answer": 1, "part": sample["subset"]} for sample in samples]
    all_right = [sample | {"response": "1"} for sample in samples]
    wrong_on_a = [sample | {"response": "2" if sample["subset"] == "a" else "1"} for sample in samples]
    result = project.run(
        models=[recorded_model(project, "old", all_right), recorded_model(project, "new", wrong_on_a)],
        datasets=[{"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "part"}],
        gates=[GATE],
    )
    run = find_run(str(result.folder))
    edit_planned_quiz(run, average=average)
    summarize_run(RunReader(run))
    [check] = decide_gates(RunReader(run)).checks
    assert (check.comparison.test, check.comparison.difference) == (test, difference)
