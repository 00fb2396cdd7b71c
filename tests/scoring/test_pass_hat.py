"""pass^k: the chance that all of k tries succeed."""

import json

import pytest

REWARD_SCORER = "def reward(response, reference, row):\n    return float(response)\n"


def rewarded(project, name, rewards_by_task):
    """A model whose reply to each trial is that trial's reward."""
    lines = [
        {"dataset": "tasks", "index": index, "repeat": repeat, "response": str(reward)}
        for index, rewards in enumerate(rewards_by_task)
        for repeat, reward in enumerate(rewards)
    ]
    return {"name": name, "backend": "recorded", "model": project.jsonl(f"{name}.jsonl", lines).name}


def tasks(project, count, **keys):
    project.write("reward.py", REWARD_SCORER)
    project.jsonl("tasks.jsonl", [{"question": f"Task {number}", "answer": 1} for number in range(count)])
    return {"name": "tasks", "path": "tasks.jsonl", "scorer": "reward.py:reward", "repeats": 4, **keys}


def pass_hats(result):
    return {row["metric"]: row["score"] for row in result.summary["rows"] if row["metric"].startswith("pass^")}


@pytest.mark.parametrize("scorer", ["reward.py:reward", "number"])
def test_the_rewards_of_tau_bench_give_its_published_figures(project, data_dir, scorer):
    trials = data_dir / "sierra-research/tau-bench/historical_trajectories/gpt-4o-airline.json"
    rewards = [[None] * 4 for _ in range(50)]
    for trial in json.loads(trials.read_text()):
        rewards[trial["task_id"]][trial["trial"]] = trial["reward"]
    result = project.run(models=[rewarded(project, "gpt", rewards)], datasets=[tasks(project, 50, scorer=scorer)])
    rounded = {metric: round(score, 1) for metric, score in pass_hats(result).items()}
    assert rounded == {"pass^1": 42.0, "pass^2": 27.3, "pass^3": 22.0, "pass^4": 20.0}


def test_a_scorer_that_gives_degrees_has_none(project):
    result = project.run(models=[rewarded(project, "m", [[1, 1, 1, 0.5]])], datasets=[tasks(project, 1)])
    assert result.status == 0
    assert pass_hats(result) == {}


def test_a_gate_on_it_holds_a_model_that_is_as_good_but_less_steady(project):
    steady = rewarded(project, "steady", [[1.0] * 4] * 30 + [[0.0] * 4] * 10)
    fickle = rewarded(project, "fickle", [[1.0, 1.0, 0.0, 1.0]] * 40)
    gate = {"model": "fickle", "baseline": "steady", "dataset": "tasks", "metric": "pass^4", "max_drop": 5}
    result = project.run(models=[steady, fickle], datasets=[tasks(project, 40)], gates=[gate])
    assert result.row(model="steady")["score"] == result.row(model="fickle")["score"] == 75
    [check] = json.loads((result.folder / "summary/gate.json").read_text())["checks"]
    assert (check["verdict"], check["comparison"]["difference"]) == ("fail", -75)
