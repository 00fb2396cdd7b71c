"""Episodes, run by a `ModelClient` against a server on loopback."""

import asyncio
import threading
from dataclasses import dataclass, replace

import pytest

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.model_client import ModelClient
from airflow_compass.records import Access, Preamble, Request, SampleName
from airflow_compass.spec import load_spec
from airflow_compass.stages.plan import plan_run
from airflow_compass.store import WorkDir
from tests.support.servers import completion


def request_for(text):
    return Request(SampleName("sums", None, 0, 0), Preamble(), [{"role": "user", "content": text}])


@dataclass
class Ask:
    text: str

    async def run(self, client):
        return (await client.ask(request_for(self.text))).text


@dataclass
class UseTool:
    """Asks, hands the reply to a tool, and asks about what the tool returned."""

    tool: object

    async def run(self, client):
        request = request_for("call the tool")
        reply = await client.ask(request)
        output = await client.call(self.tool, reply.text)
        return (await client.ask(replace(request, question=[{"role": "user", "content": output}]))).text


@pytest.fixture
def server(scripted):
    """Replies with the last message in capitals."""
    return scripted(lambda call: completion(call.body["messages"][-1]["content"].upper()))


def planned(project, **spec):
    run = WorkDir(project.work_dir).new_run()
    with BackendPool(lambda model: Access()) as backends:
        return run, plan_run(load_spec(project.spec(**spec)), run, backends)


@pytest.fixture
def run_episodes(project, server):
    """Runs episodes through a new client, and returns their results by position, in the order in which they ended."""
    run, plan = planned(project, models=[server.model()], datasets=[project.sums(1)])

    def run_episodes(episodes, on_result=lambda position: None):
        results = {}

        def note(position, result):
            results[position] = result
            on_result(position)

        with BackendPool(lambda model: Access()) as backends:
            ModelClient(run, plan, plan.shards[0], plan.models["api"]).run(enumerate(episodes), note, backends)
        return results

    return run_episodes


def test_an_episode_that_waits_stalls_no_other(run_episodes):
    others_ended = threading.Semaphore(0)

    def slow_tool(text):
        for _ in range(50):
            assert others_ended.acquire(timeout=60), "the other episodes did not end while the tool ran"
        return f"the tool got {text}"

    episodes = [UseTool(slow_tool), *(Ask(f"question {number}") for number in range(50))]
    results = run_episodes(episodes, on_result=lambda position: others_ended.release())
    assert list(results.items())[-1] == (0, "THE TOOL GOT CALL THE TOOL")
    assert results[50] == "QUESTION 49"


def test_equal_requests_are_sent_once(run_episodes, server):
    results = run_episodes(Ask(text) for text in "abab" * 50)
    assert [results[position] for position in range(200)] == list("ABAB" * 50)
    assert len(server.calls) == 2


def test_each_step_of_an_episode_is_cached(run_episodes, server):
    assert run_episodes([UseTool(lambda text: "one")]) == {0: "ONE"}
    assert run_episodes([UseTool(lambda text: "two")]) == {0: "TWO"}
    assert [call.body["messages"][-1]["content"] for call in server.calls] == ["call the tool", "one", "two"]


def test_an_error_in_a_tool_reaches_its_episode(run_episodes):
    class Careful:
        async def run(self, client):
            try:
                return await client.call(int, "no number")
            except ValueError:
                return "caught"

    assert run_episodes([Careful(), Ask("a")]) == {0: "caught", 1: "A"}


def test_episodes_run_inside_a_notebooks_event_loop(run_episodes):
    async def notebook_cell():
        return run_episodes([Ask("a"), UseTool(str.lower)])

    assert asyncio.run(notebook_cell()) == {0: "A", 1: "CALL THE TOOL"}


def test_awaiting_anything_else_is_refused_with_the_fix(run_episodes):
    class Sleeper:
        async def run(self, client):
            await asyncio.sleep(0)

    with pytest.raises(TypeError, match=r"only client\.ask\(\) and client\.call\(\)"):
        run_episodes([Sleeper()])
