"""Episodes through `infer`: what is asked, what is kept, and what fails."""

import json
import subprocess
import sys
import threading

import pytest

from airflow_compass.results.reader import RunReader
from airflow_compass.stages.infer import infer_from_cache, store_cached_replies
from airflow_compass.store import find_run
from tests.client.test_episodes import planned
from tests.support.episodes import count_to_two, counting, task_of, tool_runs
from tests.support.project import wait_until
from tests.support.servers import completion, error
from tests.support.tool_server import ToolServer, call, results

TOO_LONG = error(400, "This model's maximum context length is 4096 tokens.", code="context_length_exceeded")


@pytest.fixture
def agent():
    with ToolServer(count_to_two) as server:
        yield server


def replies_of(project):
    return [result.reply for result in RunReader(find_run(str(project.work_dir))).samples()]


# What is asked


def test_each_step_is_asked_once_and_a_new_score_asks_nothing(project, agent):
    first = project.run(models=[agent.model()], datasets=[counting(project)])
    assert (first.status, first.row()["score"], len(agent.calls), tool_runs(project)) == (0, 100, 60, 40)
    assert first.summary["usage"][0]["replies"] == 60

    again = project.run(models=[agent.model()], datasets=[counting(project)])
    assert (again.row()["score"], len(agent.calls), tool_runs(project)) == (100, 60, 80)
    assert (again.summary["usage"][0]["replies"], again.summary["usage"][0]["cached_replies"]) == (0, 60)

    rescored = project.run(models=[agent.model()], datasets=[counting(project, score="self.task < 5")])
    assert (rescored.row()["score"], len(agent.calls)) == (25, 60)


@pytest.mark.parametrize("flags", [["-r"], ["-r", "--mode", "eval"]], ids=" ".join)
def test_a_new_score_asks_nothing_of_a_model_without_a_revision(project, agent, flags):
    models = [agent.model(revision=None)]
    project.run(models=models, datasets=[counting(project, 4)])
    rescored = project.run(*flags, models=models, datasets=[counting(project, 4, score="self.task < 1")])
    assert (rescored.status, rescored.row()["score"], len(agent.calls)) == (0, 25, 12)


def test_after_a_kill_only_the_steps_in_flight_are_repeated(project):
    is_killed = threading.Event()
    answered, in_flight = [], []

    def model(body):
        if not is_killed.is_set() and len(server.calls) > 25:
            in_flight.append(body)
            return None
        answered.append(json.dumps(body["messages"]))
        return count_to_two(body)

    with ToolServer(model) as server:
        spec = project.spec(models=[server.model(revision=None, concurrency=4)], datasets=[counting(project)])
        with subprocess.Popen([sys.executable, "-m", "airflow_compass", "run", spec]) as process:
            try:
                # A slot is given away only once its reply is saved.
                wait_until(lambda: len(in_flight) == 4)
            finally:
                process.kill()
        is_killed.set()
        assert project.compass("run", spec, "-r").row()["score"] == 100
    assert len(answered) == len(set(answered)) == 60
    assert len(server.calls) == 64


def test_samples_that_open_alike_share_only_their_equal_steps(project, agent):
    dataset = counting(project, 6, padding=" of {self.task}", row=lambda task: {"question": "Count."})
    assert project.run(models=[agent.model()], datasets=[dataset]).row()["score"] == 100
    assert len(agent.calls) == 1 + 6 * 2


def test_the_models_added_text_stays_in_place_at_each_step(project, agent):
    project.run(models=[agent.model(add={"system": "Be brief.", "after": " Go."})], datasets=[counting(project, 1)])
    openings = [[message["content"] for message in body["messages"][:2]] for body in agent.bodies]
    assert openings == [["Be brief.", "Count for task 0. Go."]] * 3


def test_only_the_shards_own_job_runs_tools(project, agent):
    spec = {"models": [agent.model()], "datasets": [counting(project, 2), project.sums(2)]}
    spec["sharding"] = {"per_model": 1}
    with ToolServer(lambda body: count_to_two(body) if "tools" in body else "4") as server:
        spec["models"] = [server.model(prices={"input": 1, "output": 1})]
        project.run(**spec)
        preview = project.run("--dry-run", **spec)
        run, plan = planned(project, **spec)
        assert not infer_from_cache(run, plan, plan.shards[0])
        store_cached_replies(run, plan, plan.shards[0], "It died.")
    assert RunReader(run, plan).failed_replies(plan.shards[0]) == {"counting": 2}
    assert tool_runs(project) == 4
    assert f"2 episodes of up to {plan.datasets['counting'].environment.max_steps} steps" in preview.out


def test_storage_grows_with_the_steps_and_not_with_their_square(project):
    def stored_bytes(steps):
        with ToolServer(lambda body: "Done." if len(results(body)) == steps else call("add", amount=1)) as server:
            project.run(models=[server.model()], datasets=[counting(project, 1, padding=" " + "x" * 300, max_steps=99)])
        run = RunReader(find_run(str(project.work_dir)))
        [line] = run.inference(run.shards[0]).pack
        return len(line)

    assert 3.1 * stored_bytes(20) > stored_bytes(60)
    assert [bool(step.prompt) for step in replies_of(project)[0].turns] == [True] + [False] * 60


# Failures and the window


def test_a_failed_request_fails_its_sample_alone_and_a_retry_goes_on_from_there(project):
    is_broken = True

    def model(body):
        return error(400, "No.") if is_broken and task_of(body) == 1 and results(body) else count_to_two(body)

    with ToolServer(model) as server:
        spec = {"models": [server.model()], "datasets": [counting(project, 3)]}
        assert project.run(**spec).status == 1
        failed = replies_of(project)[1]
        assert [reply.error is None for reply in replies_of(project)] == [True, False, True]
        assert [message["role"] for message in failed.episode.messages] == ["user", "assistant", "tool"]
        is_broken, asked = False, len(server.calls)
        assert project.run("-r", **spec).row()["score"] == 100
    assert len(server.calls) == asked + 2


def test_a_history_that_outgrows_the_window_is_scored_until_the_window_is_larger(project):
    def run():
        result = project.run(models=[server.model()], datasets=[counting(project, 2)])
        assert result.row()["score"] == 100
        return {reply.episode.ending for reply in replies_of(project)}, result.summary["usage"][0]["replies"]

    is_small = True
    with ToolServer(lambda body: TOO_LONG if is_small and len(results(body)) == 2 else count_to_two(body)) as server:
        assert [run(), run()] == [({"window"}, 4), ({"window"}, 0)]
        is_small = False
        assert [run(), run()] == [({"finished"}, 2), ({"finished"}, 0)]


def test_the_default_limit_gives_way_to_the_history(project):
    with ToolServer(lambda body: TOO_LONG if body["max_tokens"] > 1024 else count_to_two(body)) as server:
        spec = {"models": [server.model()], "datasets": [counting(project, 1)]}
        project.run(**spec)
        asked = len(server.calls)
        assert project.run(**spec).row()["score"] == 100
    assert len(server.calls) == asked
    assert replies_of(project)[0].episode.ending == "finished"


def test_a_first_step_that_does_not_fit_is_a_failure_until_it_does(project):
    is_small = True
    with ToolServer(lambda body: TOO_LONG if is_small else count_to_two(body)) as server:
        spec = {"models": [server.model()], "datasets": [counting(project, 1)]}
        assert project.run(**spec).row()["score"] is None
        is_small = False
        assert project.run(**spec).row()["score"] == 100


def test_empty_first_steps_stop_the_dataset(project):
    with ToolServer(lambda body: completion("")) as server:
        result = project.run(models=[server.model(concurrency=2)], datasets=[counting(project, 100)])
    assert "counting was stopped" in result.err
    assert "They are empty" in result.err
    assert len(server.calls) < 30


def test_no_episode_starts_once_the_model_has_failed(project):
    with ToolServer(lambda body: error(401, "Bad key.") if results(body) else count_to_two(body)) as server:
        result = project.run(models=[server.model()], datasets=[counting(project, 50, max_episodes=2)])
    assert result.status == 1
    assert "Bad key." in result.err
    assert tool_runs(project) <= 2


# Many at once


def test_the_model_is_asked_on_while_tools_wait(project):
    def model(body):
        if len(server.calls) == 12:
            project.write("go", "")
        return count_to_two(body)

    dataset = counting(project, 12, in_tool='wait_for((FOLDER / "go").exists)')
    with ToolServer(model) as server:
        assert project.run(models=[server.model(concurrency=2)], datasets=[dataset]).row()["score"] == 100


def test_open_episodes_keep_to_the_environments_bound(project, agent):
    project.run(models=[agent.model()], datasets=[counting(project, 9, max_episodes=3)])
    open_tasks, most_open = set(), 0
    for body in agent.bodies:
        open_tasks.add(task_of(body))
        most_open = max(most_open, len(open_tasks))
        if len(results(body)) == 2:
            open_tasks.remove(task_of(body))
    assert most_open <= 3


def test_a_slow_tool_is_no_stall(project, agent):
    dataset = counting(project, 1, in_tool="time.sleep(0 if self.total else 3)")
    spec = project.spec(models=[agent.model(stall_timeout=2)], datasets=[dataset])
    assert subprocess.run([sys.executable, "-m", "airflow_compass", "run", spec], check=False).returncode == 0
