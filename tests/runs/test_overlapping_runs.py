"""Runs that use one cache at the same time."""

import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
import pytest
import yaml

from airflow_compass.client import shared_work
from airflow_compass.store.cache import claims
from tests.support.processes import family, wait_until_gone
from tests.support.project import wait_until
from tests.support.servers import completion
from tests.support.thinkers import thinker


class GatedSums:
    """Adds up the last message's numbers, but holds all replies until `gate` is set."""

    def __init__(self):
        self.gate = threading.Event()

    def __call__(self, call):
        self.gate.wait(120)
        time.sleep(0.01)
        numbers = re.findall(r"\d+", call.body["messages"][-1]["content"])
        return completion(f"The answer is {sum(map(int, numbers[:2]))}.")


@pytest.fixture
def start_run(project):
    """Starts `compass run` in a process, and with a work dir, of its own."""
    processes = []

    def start(*flags, **spec):
        name = f"run{len(processes)}"
        folders = {"work_dir": str(project.folder / name), "cache_dir": str(project.folder / "cache")}
        path = project.write(f"{name}.yaml", yaml.safe_dump(folders | spec))
        with (project.folder / f"{name}.log").open("w") as log:
            command = [sys.executable, "-m", "airflow_compass", "run", path, *flags]
            processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def times_asked(server):
    return Counter(json.dumps(call.body["messages"]) for call in server.calls)


def writers(project):
    return len(list(project.folder.glob("cache/claims/*/*.json")))


def summaries(project):
    return [json.loads(path.read_text()) for path in sorted(project.folder.glob("run*/*/summary/summary.json"))]


def test_three_runs_at_once_pay_for_each_prompt_once_however_they_are_cut(project, scripted, start_run):
    sums = GatedSums()
    server, dataset = scripted(sums), project.sums(120)
    runs = [
        start_run(models=[server.model("prod", concurrency=4)], datasets=[dataset]),
        start_run(models=[server.model("baseline", concurrency=4)], datasets=[dataset], sharding={"max_samples": 50}),
        start_run(models=[server.model("prod", concurrency=4)], datasets=[dataset | {"limit": 90}]),
    ]
    wait_until(lambda: writers(project) == 3 and len(server.calls) >= 3)
    sums.gate.set()
    assert [run.wait(120) for run in runs] == [0, 0, 0]
    assert list(times_asked(server).values()) == [1] * 120
    assert [summary["rows"][0]["score"] for summary in summaries(project)] == [100, 100, 100]
    usages = [summary["usage"][0] for summary in summaries(project)]
    assert sum(usage["replies"] for usage in usages) == 120
    assert [usage["replies"] + usage["cached_replies"] for usage in usages] == [120, 120, 90]


def test_two_runs_share_each_turn_of_a_conversation_and_the_judges_verdicts(project, scripted, start_run):
    sums, judging = GatedSums(), threading.Event()

    def judge(_):
        judging.wait(120)
        return completion("GRADE: C")

    model_server, judge_server = scripted(sums), scripted(judge)
    rows = [{"turns": [f"What is {number} + 1?", f"And {number} + 2?"], "answer": "any"} for number in range(30)]
    scorer = {"judge": {"prompt": "Grade {response}", "grades": {"C": 1, "I": 0}, "pattern": "GRADE: (.)"}}
    spec = {
        "models": [model_server.model(concurrency=3)],
        "judge": judge_server.model("judge", concurrency=3),
        "datasets": [{"name": "chats", "path": project.jsonl("chats.jsonl", rows).name, "scorer": scorer}],
    }
    runs = [start_run(**spec), start_run(**spec)]
    wait_until(lambda: writers(project) == 2 and len(model_server.calls) >= 2)
    sums.gate.set()
    wait_until(lambda: writers(project) == 2 and len(judge_server.calls) >= 2)
    judging.set()
    assert [run.wait(120) for run in runs] == [0, 0]
    assert list(times_asked(model_server).values()) == [1] * 60
    assert set(times_asked(judge_server).values()) == {1}
    assert [summary["rows"][0]["score"] for summary in summaries(project)] == [100, 100]


def test_only_one_of_three_runs_spends_a_window_to_learn_that_the_model_needs_room(project, scripted, start_run):
    gate, think = threading.Event(), thinker("field", thoughts=1000)
    server = scripted(lambda call: gate.wait(120) and think(call))
    spec = {"models": [server.model(concurrency=16)], "datasets": [project.sums(60)]}
    runs = [start_run(**spec) for _ in range(3)]
    wait_until(lambda: writers(project) == 3 and len(server.calls) >= 3)
    gate.set()
    assert [run.wait(120) for run in runs] == [0, 0, 0]
    assert [summary["rows"][0]["score"] for summary in summaries(project)] == [100, 100, 100]
    assert len(server.calls) <= 1.2 * (60 + 16)


def test_a_run_takes_over_the_work_of_one_that_is_killed(project, scripted, start_run):
    sums = GatedSums()
    server = scripted(sums)
    spec = {"models": [server.model(concurrency=4)], "datasets": [project.sums(40)]}
    killed = start_run(**spec)
    wait_until(lambda: len(server.calls) == 4)
    survivor = start_run(**spec)
    wait_until(lambda: len(server.calls) == 5)
    processes = family(psutil.Process(killed.pid))
    killed.kill()
    wait_until_gone(processes)
    sums.gate.set()
    assert survivor.wait(120) == 0
    assert (len(times_asked(server)), len(server.calls)) == (40, 44)


@pytest.mark.parametrize("is_alive", [False, True], ids=["dead on another machine", "alive but stuck"])
def test_claims_that_are_never_given_up_do_not_hold_a_run(project, fake_llm, monkeypatch, is_alive):
    server = fake_llm()
    spec = {"models": [server.model()], "datasets": [project.sums(5)], "cache_dir": str(project.folder / "cache")}
    taken, original_take = [], claims.Claims.take

    def take_after_another(self, keys):
        if not taken:
            taken.extend(keys)
            [folder] = (project.folder / "cache/claims").iterdir()
            (folder / "other.json").write_text(json.dumps({"format": 2, "renewed": time.time(), "keys": taken}))
        return original_take(self, keys)

    monkeypatch.setattr(claims.Claims, "take", take_after_another)
    monkeypatch.setattr(claims, "LAPSE_SECONDS", 3600 if is_alive else 0.5)
    monkeypatch.setattr(shared_work, "LONGEST_WAIT_SECONDS", 0.5 if is_alive else 3600)
    result = project.run(**spec)
    assert (result.row()["score"], server.stats["completions"], len(taken)) == (100, 5, 5)
