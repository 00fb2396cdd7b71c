"""Judges and conversations, on several workers and in OpenCompass's files."""

import json
import os

import pytest

from airflow_compass.records import Access
from tests.judges.test_pairwise import contest, prefers_length
from tests.support.servers import completion


@pytest.mark.parametrize("flags", [["--max-num-workers", 2], ["--slurm", "-p", "any", "--max-num-workers", 1]])
def test_a_comparison_waits_for_its_baseline_and_has_the_judges_key(project, scripted, monkeypatch, flags):
    srun = project.write("bin/srun", '#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift; done\nexec "$@"\n')
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{srun.parent}{os.pathsep}{os.environ['PATH']}")
    # Only the process that leads the run can look this key up.
    monkeypatch.setattr(
        "airflow_compass.opencompass.configs.access_in_config", lambda _: Access(api_key="the-judges-own")
    )
    server = scripted(lambda call: completion(prefers_length(call.body["messages"])))
    judge = server.model(name="judge", conn_id="config:keys.py#judge")
    result = project.run(*flags, **contest(project, ["long", "a"], ["a", "b"]), judge=judge)
    assert result.status == 0, result.err
    assert result.row(model="new")["score"] == 75
    assert {call.headers["authorization"] for call in server.calls} == {"Bearer the-judges-own"}


def test_a_conversation_lists_each_reply(project, scripted):
    turns = [{"role": "user", "content": text} for text in ("One?", "Two?")]
    talk = {"name": "talk", "path": project.jsonl("talk.jsonl", [{"messages": turns, "answer": ["1", "2"]}]).name}
    model = scripted(lambda call: completion(str(len(call.body["messages"])))).model()
    folder = project.run("--dump-res-length", models=[model], datasets=[talk]).folder
    slot = {"role": "assistant", "content": ""}
    assert json.loads((folder / "predictions/api/talk.json").read_bytes())["0"] == {
        "origin_prompt": [turns[0], slot, turns[1], slot],
        "prediction": ["1", "3"],
        "gold": ["1", "2"],
        "res_length": [5, 5],
        "all_input_length": [10, 10],
    }


def test_a_cascades_result_has_its_statistics(project):
    dataset = project.sums(2, "quiz", scorer={"cascade": ["exact", "number"]})
    folder = project.run(models=[project.recorded(["4", "It is 6"])], datasets=[dataset]).folder
    result = json.loads((folder / "results/recorded/quiz.json").read_bytes())
    assert (result["accuracy"], result["cascade_stats"]["final_correct"]) == (50, 1)
