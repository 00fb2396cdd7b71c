"""Runs that are made in steps, by several workers, or from the station."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cli.lab import API_KEY, MANY, SUMS, SUMS_ROW, WEBHOOK_TOKEN, add_numbers
from tests.support.project import files_holding, wait_until
from tests.support.servers import Response

REWORDED_SUMS = "dict(path='sums.jsonl', human_prompt='Say: {question}')"
FROM_STATION = "-sp station --read-from-station"


def test_scoring_needs_no_model_and_follows_the_config(lab):
    rows = [{"question": "What is 1 + 1?", "answer": "2.0"}, {"question": "What is 1 + 2?", "answer": "3"}]
    lab.project.jsonl("loose.jsonl", rows)
    lab.write_config("strict.py", datasets="dict(path='loose.jsonl')")
    lab.write_config("lenient.py", datasets="dict(path='loose.jsonl', evaluator='number')")
    assert lab.run("strict.py -m infer").status == 0
    lab.model_server.__exit__()

    assert lab.run("strict.py -m viz -r").status == 1
    assert lab.run("strict.py -m eval -r").csv[1] == "loose,accuracy,gen,50.00"
    assert lab.run("lenient.py -m eval -r").csv[1] == "loose,accuracy,gen,100.00"
    # viz shows the run as it was last scored, whatever the config's scorer is.
    assert lab.run("strict.py -m viz -r").csv[1] == "loose,accuracy,gen,100.00"


def test_scoring_with_changed_prompts_gives_no_score_and_leaves_no_old_one(lab):
    assert lab.run("config.py").files("results/*/*")
    lab.write_config("reworded.py", datasets=REWORDED_SUMS)

    result = lab.run("reworded.py -m eval -r")
    assert (result.status, result.calls) == (1, [])
    assert result.csv[1] == "sums,-,-,-"
    assert result.files("results/*/*") == []
    assert result.files("predictions/*/*") == []
    assert "Leave out --mode" in result.err


def test_later_stages_keep_the_prediction_files_as_inference_wrote_them(lab):
    lab.run(f"{MANY} -m infer --max-num-workers 2 --debug --dump-res-length")
    for mode in ("eval", "viz"):
        result = lab.run(f"{MANY} -m {mode} -r")
        assert (result.status, result.calls) == (0, [])
        assert result.predictions[0]["res_length"] == 5
        assert result.files("predictions/*/*") == ["predictions/adder/many_0.json", "predictions/adder/many_1.json"]
    assert lab.run(f"{MANY} -r").files("predictions/*/*") == ["predictions/adder/many.json"]


def test_inference_that_fails_exits_with_1_and_logs_why(lab):
    result = lab.run("--models adder --datasets sums poisoned -m infer")
    assert result.status == 1
    assert result.files("predictions/*/*") == ["predictions/adder/sums.json"]
    assert "context length" in (result.folder / "logs/infer/adder/poisoned.out").read_text()


def test_no_key_or_webhook_is_stored_or_printed(lab):
    result = lab.run("config.py --lark --config-verbose -sp outputs/station")
    assert {call.headers["authorization"] for call in result.calls} == {f"Bearer {API_KEY}"}
    for secret in (API_KEY, WEBHOOK_TOKEN):
        assert files_holding(secret, lab.folder / "outputs") == []
        assert secret not in result.out + result.err


def test_a_lark_bot_that_refuses_does_not_stop_the_run(lab, scripted, monkeypatch):
    refusing_bot = scripted(lambda _: Response({"code": 19021}))
    monkeypatch.setenv("COMPASS_LARK_URL", f"{refusing_bot.root}/hook/{WEBHOOK_TOKEN}")
    result = lab.run(f"{SUMS} --lark")
    assert result.status == 0
    assert "Lark refused" in result.err


@dataclass
class StalledRun:
    process: subprocess.Popen
    worker_pids: list[int]
    log: Path


@pytest.fixture
def stalled_run(lab, scripted):
    """A run of stalled.py on two workers. The first shard is scored, and the second waits for its last reply."""
    test_ended = threading.Event()

    def withhold_the_last_reply(call):
        if "39 + 1" in str(call.body) and not test_ended.wait(60):
            return None
        return add_numbers(call)

    lab.model_server = scripted(withhold_the_last_reply)
    lab.write_config("stalled.py", datasets="dict(path='many.jsonl')")
    # The flag lacks its last letter on purpose: any unambiguous prefix must work.
    command = [sys.executable, "-m", "airflow_compass", "run", "stalled.py", "--max-num-worker", "2"]
    log = lab.folder / "log.txt"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: list(lab.folder.glob("outputs/default/*/shards/*/verdicts*")))
            wait_until(lambda: len(lab.model_server.calls) == 40)
            worker_pids = [int(pid) for pid in re.findall(r"process (\d+)", log.read_text())]
            yield StalledRun(process, worker_pids, log)
        finally:
            test_ended.set()
            process.kill()


def test_an_interrupt_ends_the_workers_and_keeps_their_replies(lab, stalled_run):
    stalled_run.process.terminate()
    assert stalled_run.process.wait(30) == 130
    for pid in stalled_run.worker_pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)

    forecast = lab.run("stalled.py -r --dry-run").out.splitlines()[1]
    _model, _dataset, requests, cached, *_ = forecast.split()
    assert int(requests) == 40
    assert int(cached) >= 24


def test_a_killed_worker_fails_only_its_shard(stalled_run):
    os.kill(stalled_run.worker_pids[1], signal.SIGKILL)
    assert stalled_run.process.wait(60) == 1
    failed_shards = re.findall(r"  (adder / .*): Its process ended with status -9", stalled_run.log.read_text())
    assert failed_shards == ["adder / many / 2 of 2"]


def test_the_station_serves_only_the_same_model_and_prompts(lab):
    lab.run("pinned.py -sp station -w theirs")
    stored_result = json.loads((lab.folder / "station/sums/adder.json").read_bytes())
    assert list(stored_result) == ["predictions", "results", "cfg"]
    assert len(stored_result["predictions"]) == 4

    for mode in ("eval", "viz"):
        result = lab.run(f"pinned.py {FROM_STATION} -m {mode}")
        assert (result.status, result.calls) == (0, [])
        assert result.csv[1] == SUMS_ROW

    same_model = lab.model("adder", revision="1")
    lab.write_config("both.py", models=same_model, datasets="dict(path='sums.jsonl'), dict(path='many.jsonl')")
    assert len(lab.run(f"both.py {FROM_STATION}").calls) == 40

    lab.write_config("other_model.py", models=lab.model("adder", path="off", revision="1"))
    result = lab.run(f"other_model.py {FROM_STATION}")
    assert len(result.calls) == 4
    assert "another model" in result.err

    lab.write_config("reworded.py", models=same_model, datasets=REWORDED_SUMS)
    result = lab.run(f"reworded.py {FROM_STATION}")
    assert len(result.calls) == 4
    assert "prompts or generation settings differ" in result.err
