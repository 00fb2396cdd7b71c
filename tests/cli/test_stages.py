"""Runs that are made in steps, by several workers, or from the station."""

import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest

from tests.cli.lab import BY_NAME, KEY, answer
from tests.support.project import files_holding, wait_until
from tests.support.servers import Response

MANY = "--models adder --datasets many"


def test_scoring_needs_no_model_and_follows_the_config(lab):
    rows = [{"question": "What is 1 + 1?", "answer": "2.0"}, {"question": "What is 1 + 2?", "answer": "3"}]
    lab.project.jsonl("loose.jsonl", rows)
    lab.config("strict.py", datasets="dict(path='loose.jsonl')")
    lab.config("lenient.py", datasets="dict(path='loose.jsonl', evaluator='number')")
    assert lab.run("strict.py -m infer").status == 0
    lab.server.__exit__()
    assert lab.run("strict.py -m viz -r").status == 1
    assert lab.run("strict.py -m eval -r").csv[1] == "loose,accuracy,gen,50.00"
    assert lab.run("lenient.py -m eval -r").csv[1] == "loose,accuracy,gen,100.00"
    assert lab.run("strict.py -m viz -r").csv[1] == "loose,accuracy,gen,100.00"


def test_scoring_other_prompts_gives_no_score_and_leaves_no_old_one(lab):
    assert lab.run("config.py").files("results/*/*")
    lab.config("reworded.py", datasets="dict(path='sums.jsonl', human_prompt='Say: {question}')")
    ran = lab.run("reworded.py -m eval -r")
    assert (ran.status, ran.calls, ran.csv[1]) == (1, [], "sums,-,-,-")
    assert ran.files("results/*/*") + ran.files("predictions/*/*") == []
    assert "Leave out --mode" in ran.err


def test_later_stages_keep_the_parts_that_inference_made(lab):
    lab.run(f"{MANY} -m infer --max-num-workers 2 --debug --dump-res-length")
    for mode in ("eval", "viz"):
        ran = lab.run(f"{MANY} -m {mode} -r")
        assert (ran.status, ran.calls, ran.first["res_length"]) == (0, [], 5)
        assert ran.files("predictions/*/*") == ["predictions/adder/many_0.json", "predictions/adder/many_1.json"]
    assert lab.run(f"{MANY} -r").files("predictions/*/*") == ["predictions/adder/many.json"]


def test_inference_that_fails_exits_1_and_logs_why(lab):
    ran = lab.run("--models adder --datasets sums poisoned -m infer")
    assert (ran.status, ran.files("predictions/*/*")) == (1, ["predictions/adder/sums.json"])
    assert "context length" in (ran.folder / "logs/infer/adder/poisoned.out").read_text()


def test_no_key_or_webhook_is_stored_or_shown(lab):
    ran = lab.run("config.py --lark --config-verbose -sp outputs/station")
    assert {call.headers["authorization"] for call in ran.calls} == {f"Bearer {KEY}"}
    for secret in (KEY, "secret-4712"):
        assert (files_holding(secret, lab.folder / "outputs"), secret in ran.out + ran.err) == ([], False)


def test_a_bot_that_refuses_does_not_stop_the_run(lab, scripted, monkeypatch):
    monkeypatch.setenv("COMPASS_LARK_URL", scripted(lambda _: Response({"code": 19021})).root + "/hook/secret-4712")
    ran = lab.run(f"{BY_NAME} --lark")
    assert (ran.status, "Lark refused" in ran.err) == (0, True)


@pytest.fixture
def held(lab, scripted):
    """A run on two workers, whose second shard waits for a reply until the event is set."""
    release = threading.Event()
    lab.server = scripted(lambda call: ("39 + 1" not in str(call.body) or release.wait(60)) and answer(call))
    lab.config("held.py", datasets="dict(path='many.jsonl')")
    command = [sys.executable, "-m", "airflow_compass", "run", "held.py", "--max-num-worker", "2"]
    with (lab.folder / "err.txt").open("w") as err, subprocess.Popen(command, stdout=err, stderr=err) as process:
        try:
            # So the first shard is scored while the second is still being inferred.
            wait_until(lambda: list(lab.folder.glob("outputs/default/*/shards/*/verdicts*")))
            wait_until(lambda: len(lab.server.calls) == 40)
            yield process, [int(pid) for pid in re.findall(r"process (\d+)", (lab.folder / "err.txt").read_text())]
        finally:
            release.set()
            process.kill()


def test_an_interrupt_ends_the_workers_and_keeps_their_replies(lab, held):
    process, workers = held
    process.terminate()
    assert process.wait(30) == 130
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    assert lab.run("held.py -r --dry-run").out.splitlines()[1].split()[2] == "40"
    assert int(lab.run("held.py -r --dry-run").out.splitlines()[1].split()[3]) >= 24


def test_a_killed_worker_fails_only_its_shard(lab, held):
    process, workers = held
    os.kill(workers[1], signal.SIGKILL)
    assert process.wait(60) == 1
    assert re.findall(r"  (adder / .*): Its process ended with status -9", (lab.folder / "err.txt").read_text()) == [
        "adder / many / 2 of 2"
    ]


def test_the_station_serves_only_the_same_model_and_prompts(lab):
    lab.run("pinned.py -sp station -w theirs")
    stored = json.loads((lab.folder / "station/sums/adder.json").read_bytes())
    assert (list(stored), len(stored["predictions"])) == (["predictions", "results", "cfg"], 4)
    reading, pinned = "-sp station --read-from-station", f"models = [{lab.model('adder', revision='1')}]"
    for mode in ("eval", "viz"):
        ran = lab.run(f"pinned.py {reading} -m {mode}")
        assert (ran.status, ran.calls, ran.csv[1]) == (0, [], "sums,accuracy,gen,75.00")
    lab.config("both.py", pinned, datasets="dict(path='sums.jsonl'), dict(path='many.jsonl')")
    assert len(lab.run(f"both.py {reading}").calls) == 40
    lab.config("impostor.py", f"models = [{lab.model('adder', 'off', revision='1')}]")
    lab.config("reworded.py", pinned, datasets="dict(path='sums.jsonl', human_prompt='Say: {question}')")
    for config, why in (("impostor.py", "another model"), ("reworded.py", "prompts or generation settings differ")):
        ran = lab.run(f"{config} {reading}")
        assert (len(ran.calls), why in ran.err) == (4, True)
