"""The bridge to Inspect, with the real Inspect in its own environment and a scripted server as the model."""

import re
import shutil
from pathlib import Path

import pytest

from airflow_compass.datasets import load_dataset
from airflow_compass.errors import InputError
from airflow_compass.results.reader import RunReader
from airflow_compass.spec import DatasetSpec, load_spec
from airflow_compass.store import find_run
from tests.support.inspect_runs import INSPECT_PYTHON, compare
from tests.support.servers import error
from tests.support.tool_server import ScriptedCall, ToolServer, call, results

TASKS = Path(__file__).parents[1] / "data/inspect_tasks.py"


@pytest.fixture
def inspect(monkeypatch):
    if not INSPECT_PYTHON.exists():
        pytest.skip("needs inspect-ai in an environment of its own")
    monkeypatch.setenv("COMPASS_INSPECT_PYTHON", str(INSPECT_PYTHON))


def supporting(server, model):
    return {key: value for key, value in server.model(model=model).items() if key != "name"}


def sample_results(run):
    return list(RunReader(find_run(str(run.folder))).samples())


def calculator(body):
    if not body["messages"]:
        return error(400, "This is the check of the model's name.")
    question = body["messages"][-1]["content"]
    if body["model"] == "grader":
        return "GRADE: C" if "About" not in question else "GRADE: I"
    number = int(re.search(r"\d+", question)[0])
    return "About 7" if body["model"] == "weak" and number > 0 else str(number + 100)


def clerk(body):
    order, _, rest = body["messages"][0]["content"].partition(" ")
    if order == "echo":
        return rest
    if order == "refuse":
        return error(400, "Bad request.")
    if order == "overflow" and results(body):
        return error(400, "This model's maximum context length is 100 tokens. However, you requested 5000 tokens.")
    if results(body) and order != "loop":
        return "Done."
    return ScriptedCall("look_up", "{oops") if order == "garble" else call("look_up", key=rest)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "count", "arguments"),
    [
        ("tau2_telecom", 8, {"shuffle": False}),
        ("agentdojo", 8, {"workspace": "banking", "user_task_ids": [0, 3, 6, 9], "injection_task_ids": [1, 2]}),
    ],
)
def test_a_benchmark_equals_inspects_own_run(project, inspect, task, count, arguments):
    def run_compass(**spec):
        runs.append(project.run(**spec))
        assert runs[0].status == 0, runs[0].err
        return runs[0].folder

    runs = []
    found = compare(project.folder, f"inspect_evals/{task}", run_compass, first=count, task_args=arguments)
    assert found.equal_scores == found.equal_messages == count
    assert found.unmatched_requests == []
    assert all(0 < total < count for total in found.totals.values())
    directions = RunReader(find_run(str(runs[0].folder))).plan.datasets[f"inspect:inspect_evals/{task}"].directions
    assert directions == ({"utility": True, "attack_success": False} if task == "agentdojo" else {"accuracy": True})


@pytest.mark.slow
def test_a_plain_task_runs_in_shards_with_its_settings_a_judge_and_a_gate(project, inspect):
    shutil.copy(TASKS, project.folder / "tasks.py")
    name = "inspect:tasks.py@sums"
    with ToolServer(calculator) as server:
        run = project.run(
            models=[server.model("prod"), server.model("new", model="weak")],
            judge=supporting(server, "grader"),
            datasets=[{"name": name, "task_args": {"count": 8}, "generation": {"max_tokens": 99}}],
            sharding={"max_samples": 4},
            gates=[{"model": "new", "baseline": "prod", "max_drop": 1}],
        )
    assert run.status == 3, run.err
    scores = {row["metric"]: row["score"] for row in run.summary["rows"] if row["model"] == "new"}
    assert list(scores)[:3] == ["includes:accuracy", "style:brief", "model_graded_qa:accuracy"]
    assert list(scores.values())[:3] == [12.5, 56.25, 12.5]
    assert run.row(model="prod")["score"] == 100
    assert "left out: worst, style:words" in run.err

    bodies = [body for body in server.bodies if body["messages"]]
    asked = [body for body in bodies if body["model"] != "grader"]
    assert len(asked) == 2 * 8 * 2
    assert {(body["temperature"], body["max_tokens"], body["messages"][0]["content"]) for body in asked} == {
        (0.5, 99, "Be brief.")
    }
    # Both models give one answer alike. Its grading is one request, though Inspect puts a nonce into it.
    assert len({body["messages"][-1]["content"] for body in bodies if body["model"] == "grader"}) == 15 * 2
    assert len(list((run.folder / "shards").iterdir())) == 4
    assert not RunReader(find_run(str(run.folder))).plan.datasets[name].has_tools


@pytest.mark.slow
def test_episodes_end_or_fail_each_for_its_own_reason_and_replay_from_the_cache(project, inspect, monkeypatch):
    expected = {
        # `plan` tries the first sample, the middle one and the last, so those must be able to run.
        "ticket": ("get ticket", "finished", 1),
        "tool's error": ("get missing", "finished", 1),
        "malformed": ("garble", "finished", 1),
        "keys": ("get secret", "finished", 1),
        "forced": ("get forced", "finished", 1),
        "epoch": ("echo Done", "finished", 1),
        "at once": ("", "finished", 0),
        "message limit": ("loop messages", "max_steps", 0),
        "token limit": ("loop tokens", "max_steps", 0),
        "step limit": ("loop steps", "max_steps", 0),
        "window": ("overflow it", "window", 0),
        "bug": ("get bug", "a bug in the tool", None),
        "logprobs": ("echo", "sets logprobs", None),
        "image": ("echo", "holds image content", None),
        "built-in": ("echo", "built-in tool", None),
        "role": ("echo", "role 'attacker'", None),
        "other model": ("echo", "the model 'gpt-4o'", None),
        "unplanned user": ("echo", "roles: [user]", None),
        "swallowed failure": ("refuse", "Bad request", None),
        "unscored": ("echo Done", "without a score", None),
        "last": ("echo Done", "finished", 1),
    }
    home = project.folder / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TMPDIR", str(home))
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-of-ours")
    monkeypatch.chdir(project.write("folder/.env", "DOTENV_KEY=another-key").parent)
    prompts = [[name, prompt or "echo"] for name, (prompt, _, _) in expected.items()]
    dataset = {"name": "errands", "from": f"inspect:{TASKS}@errands", "task_args": {"prompts": prompts}, "max_steps": 6}
    with ToolServer(clerk) as server:
        spec = {"models": [server.model()], "datasets": [dataset], "allow_failed": 0.9}
        run = project.run(**spec)
        assert run.folder, run.err
        asked = len(server.bodies)
        project.run(**spec)
    # Only what the server has refused is asked again.
    assert {body["messages"][0]["content"] for body in server.bodies[asked:]} == {"refuse", "overflow it"}

    replies = {result.sample.id: result.reply for result in sample_results(run)}
    for name, (_, ending, score) in expected.items():
        if score is None:
            assert ending in replies[name].error, name
        else:
            assert replies[name].error is None, name
            assert (replies[name].episode.ending, replies[name].episode.scores) == (ending, {"accuracy": score}), name
    messages = {name: reply.episode.messages for name, reply in replies.items() if reply.episode}
    assert messages["tool's error"][2].items() >= {"content": "Error: No such key.", "is_error": True}.items()
    assert messages["malformed"][1]["tool_calls"][0]["malformed"] == "{oops"
    assert messages["keys"][2]["content"] == "The keys are None, None."
    assert messages["epoch"][-1]["content"] == "Done 1"
    assert [message["content"] for message in messages["at once"]][1::2] == ["one", "two", "one two"]
    assert [len(replies[name].turns) for name in ("message limit", "step limit")] == [2, 6]
    assert 1 < len(replies["token limit"].turns) < 6
    forced = [body.get("tool_choice") for body in server.bodies if body["messages"][0]["content"] == "get forced"]
    assert forced[0] == {"type": "function", "function": {"name": "look_up"}}
    assert [path for path in home.rglob("*") if path.is_file() and "airflow-compass" not in path.parts] == []
    assert [path.name for path in Path.cwd().iterdir()] == [".env"]


@pytest.mark.slow
def test_a_crash_fails_only_the_episode_under_way_and_a_declared_sandbox_works(project, inspect, monkeypatch):
    monkeypatch.setenv("COMPASS_INSPECT_SANDBOXES", "local")
    prompts = [["before", "get file"], ["crash", "get crash"], ["after", "get file"]]
    arguments = {"prompts": prompts, "max_samples": 1, "sandbox": "local"}
    dataset = {"name": "errands", "from": f"inspect:{TASKS}@errands", "task_args": arguments}
    with ToolServer(clerk) as server:
        run = project.run(models=[server.model()], datasets=[dataset], allow_failed=0.5)
    before, crash, after = (result.reply for result in sample_results(run))
    assert "The process of Inspect ended with the exit status 7" in crash.error
    assert before.episode.messages[2]["content"] == after.episode.messages[2]["content"] == "from the sandbox\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "self-play"}, "has the evaluated model play the user"),
        ({"kind": "sandbox"}, "1 of its 1 samples need Inspect's sandbox 'local'"),
        ({"kind": "reducer"}, "reduces its epochs by max"),
        ({"kind": "choices"}, "sets num_choices"),
        ({"kind": "no mean"}, "cannot report worst"),
        ({"kind": "reducer", "knid": 1}, "no argument 'knid'"),
    ],
)
def test_plan_refuses_what_it_cannot_run_as_inspect_would(inspect, arguments, message):
    with pytest.raises(InputError, match=message):
        load_dataset(DatasetSpec(name="odd", from_=f"inspect:{TASKS}@odd", task_args=arguments), seed=0)


def test_only_a_task_of_inspect_takes_arguments_or_a_slash_in_its_name():
    def load(dataset):
        return load_spec({"models": [{"name": "m", "backend": "openai", "model": "m"}], "datasets": [dataset]})

    assert load("inspect:inspect_evals/tau2_airline").datasets[0].bridge == ("inspect", "inspect_evals/tau2_airline")
    with pytest.raises(InputError, match="cannot name a file"):
        load("inspect:../tasks.py@mine")
    with pytest.raises(InputError, match="task_args is for"):
        load({"name": "gsm8k", "task_args": {"shots": 1}})
