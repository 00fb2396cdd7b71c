"""Regression gates on scores that are no plain mean of samples."""

import math
import random

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from scipy.stats import bootstrap

from airflow_compass.records import Option, Reply
from airflow_compass.results.reader import RunReader
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.gate import decide_gates
from airflow_compass.stages.summarize import summarize_run
from airflow_compass.store import find_run
from tests.support.quizzes import decision_of

GATE = {"model": "new", "baseline": "old", "max_drop": 1}


def test_bleu_is_paired_as_a_bootstrap_would_pair_it(project):
    chance = random.Random(0)

    def spoiled(text, share):
        return " ".join("x" if chance.random() < share else word for word in text.split())

    references = [" ".join(f"w{chance.randrange(500)}" for _ in range(chance.randint(5, 30))) for _ in range(300)]
    old = [spoiled(text, chance.random() / 2) for text in references]
    new = [spoiled(text, 0.02) for text in old]
    path = project.jsonl("quiz.jsonl", [{"question": f"q{n}", "answer": text} for n, text in enumerate(references)])
    models = [project.recorded(old, name="old"), project.recorded(new, name="new")]
    result = project.run(models=models, datasets=[{"name": "quiz", "path": path.name, "scorer": "bleu"}], gates=[GATE])
    found = decision_of(result)["checks"][0]["comparison"]

    bleu = BLEU()
    before, after = (np.array(bleu._extract_corpus_statistics(texts, [references])) for texts in (old, new))

    def difference(chosen):
        scores = [bleu._compute_score_from_stats(own[chosen].sum(0).tolist()).score for own in (after, before)]
        return scores[0] - scores[1]

    expected = bootstrap([np.arange(300)], difference, n_resamples=2000, rng=0).confidence_interval
    assert (result.status, found["difference"]) == (3, pytest.approx(difference(np.arange(300))))
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=0.15)


@pytest.mark.parametrize(("rise", "verdict", "worse"), [(0.1, "fail", 30), (-0.1, "pass", 0)])
def test_a_steady_rise_in_perplexity_fails_although_the_intervals_overlap(project, rise, verdict, worse):
    models = [project.recorded([name] * 30, name=name) for name in ("old", "new")]
    path = project.jsonl("quiz.jsonl", [{"question": f"q{n}", "answer": 1} for n in range(30)])
    run = find_run(str(project.run(models=models, datasets=[{"name": "quiz", "path": path.name}], gates=[GATE]).folder))
    plan, metrics = run.plan(), ["perplexity", "bits_per_byte"]
    scorer = plan.datasets["quiz"].scorer.model_copy(update={"name": "perplexity", "settings": {}})
    plan.datasets["quiz"] = plan.datasets["quiz"].model_copy(update={"scorer": scorer, "metrics": metrics})
    (run.location / "configs/plan.json").write(plan.model_dump_json().encode())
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
    right = {"old": [4, 3, 1, 1, 0, 2, 1, 1], "new": [4, 1, 0, 0, 0, 2, 0, 1]}
    models = []
    for name, counts in right.items():
        lines = [
            {"dataset": "quiz", "index": index, "repeat": repeat, "response": "21"[repeat < count]}
            for index, count in enumerate(counts)
            for repeat in range(4)
        ]
        models.append({"name": name, "backend": "recorded", "model": project.jsonl(f"{name}.jsonl", lines).name})
    path = project.jsonl("quiz.jsonl", [{"question": f"q{n}", "answer": 1} for n in range(8)])
    gates = [GATE | {"metric": metric} for metric in ("pass@4", "avg@4")]
    result = project.run(models=models, datasets=[{"name": "quiz", "path": path.name, "repeats": 4}], gates=gates)
    any_right, mean = (check["comparison"] for check in decision_of(result)["checks"])
    assert (any_right["test"], any_right["difference"], any_right["worse"]) == ("mcnemar", -37.5, 3)
    assert (mean["test"], mean["difference"], mean["worse"]) == ("t", -100 * 5 / 32, 4)
