"""Judges and conversations, on several workers and in OpenCompass's files."""

import json
import os

import pytest

from airflow_compass.records import Access
from tests.judges.test_pairwise import contest, prefers_length
from tests.support.servers import completion

# Skips srun's options, and runs the job on this machine.
FAKE_SRUN = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
"""


@pytest.mark.parametrize("flags", [["--max-num-workers", 2], ["--slurm", "-p", "any", "--max-num-workers", 1]])
def test_a_worker_judges_pairs_after_the_baseline_and_gets_the_judges_key(project, scripted, monkeypatch, flags):
    srun = project.write("bin/srun", FAKE_SRUN)
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", str(srun.parent), prepend=os.pathsep)
    # The patch holds only in this process, so a worker has the key only if it is passed on.
    monkeypatch.setattr("airflow_compass.opencompass.configs.access_in_config", lambda _: Access(api_key="judge-key"))
    server = scripted(lambda call: completion(prefers_length(call.body["messages"])))
    judge = server.model(name="judge", conn_id="config:keys.py#judge")
    spec = contest(project, new=["long", "a"], old=["a", "b"])

    result = project.run(*flags, **spec, judge=judge)
    assert result.status == 0, result.err
    assert result.row(model="new")["score"] == 75
    assert {call.headers["authorization"] for call in server.calls} == {"Bearer judge-key"}


def test_a_conversations_prediction_lists_each_reply(project, scripted):
    def count_messages(call):
        return completion(str(len(call.body["messages"])))

    turns = [{"role": "user", "content": text} for text in ("One?", "Two?")]
    project.jsonl("talk.jsonl", [{"messages": turns, "answer": ["1", "2"]}])
    dataset = {"name": "talk", "path": "talk.jsonl"}

    folder = project.run("--dump-res-length", models=[scripted(count_messages).model()], datasets=[dataset]).folder
    blank_reply = {"role": "assistant", "content": ""}
    assert json.loads((folder / "predictions/api/talk.json").read_bytes())["0"] == {
        "origin_prompt": [turns[0], blank_reply, turns[1], blank_reply],
        "prediction": ["1", "3"],
        "gold": ["1", "2"],
        "res_length": [5, 5],
        "all_input_length": [10, 10],
    }


def test_a_cascades_result_has_its_statistics(project):
    dataset = project.sums(2, "quiz", scorer={"cascade": ["exact", "number"]})
    folder = project.run(models=[project.recorded(["4", "It is 6"])], datasets=[dataset]).folder
    result = json.loads((folder / "results/recorded/quiz.json").read_bytes())
    assert result["accuracy"] == 50
    assert result["cascade_stats"]["final_correct"] == 1
