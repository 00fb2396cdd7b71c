"""Calls, results and episodes in `compass samples`, the summary, the report and the pages."""

from urllib.parse import urlencode

import pytest

from airflow_compass.leaderboard.run_identity import run_id
from airflow_compass.store import find_run
from tests.support.servers import error
from tests.support.tool_server import ScriptedCall, ToolServer, call, results

MARKUP = "<img src=x onerror=alert(1)>"
COUNTER = f'''
from airflow_compass import tool

class Counter:
    def __init__(self, row):
        self.count = 0

    @tool
    def add(self, amount: int) -> str:
        """Add to the count."""
        self.count += amount
        return "{MARKUP}"

    def score(self, messages):
        return float(self.count == 2)
'''


def play(body):
    """Each question names a way to behave."""
    way, step = body["messages"][0]["content"], len(results(body))
    if way == "loops":
        return call("add", amount=1)
    if way == "stumbles" and step == 0:
        return ScriptedCall("add", '{"amount":')
    if way == "breaks" and step == 1:
        return error(400, "The server is broken.")
    if way == "overflows" and step == 1:
        return error(400, "This model's maximum context length is 100 tokens. However, you requested 200 tokens.")
    return "Done." if MARKUP in results(body) else ["On it.", call("add", amount=1 if way == "overflows" else 2)]


def counting(project, *ways):
    project.write("counter.py", COUNTER)
    project.jsonl("ways.jsonl", [{"question": way} for way in ways])
    return {"name": "ways", "path": "ways.jsonl", "environment": "counter.py:Counter", "max_steps": 3}


@pytest.fixture
def result(project):
    with ToolServer(play) as server:
        dataset = counting(project, "works", "stumbles", "loops", "breaks")
        return project.run(models=[server.model()], datasets=[dataset], allow_failed=0.3)


def test_samples_and_the_summary_tell_what_each_episode_did(project, result):
    works, stumbles, loops, breaks = lines = project.samples()
    assert [(line["status"], line["steps"], line.get("ending")) for line in lines] == [
        ("scored", 2, "finished"),
        ("scored", 3, "finished"),
        ("scored", 3, "max_steps"),
        ("failed", 1, None),
    ]
    assert works["prompt"] == [{"role": "user", "content": "works"}]
    assert works["tool_calls"] == [{"name": "add", "arguments": {"amount": 2}}]
    assert [message["content"] for message in works["messages"]] == ["works", "On it.", MARKUP, "Done."]
    assert stumbles["tool_calls"][0] == {"name": "add", "arguments": {}, "malformed": '{"amount":'}
    assert breaks["messages"][-1]["content"] == MARKUP

    [episodes] = result.summary["episodes"]
    assert episodes == {
        "model": works["model"],
        "dataset": "ways",
        "episodes": 3,
        "mean_steps": pytest.approx(8 / 3),
        "mean_tool_calls": 2,
        "mean_tool_errors": pytest.approx(1 / 3),
        "mean_prompt_tokens": pytest.approx(sum(line["prompt_tokens"] for line in (works, stumbles, loops)) / 3),
        "mean_reply_tokens": pytest.approx(sum(line["reply_tokens"] for line in (works, stumbles, loops)) / 3),
        "out_of_steps": 1,
        "out_of_window": 0,
    }
    assert {caveat["kind"]: caveat["replies"] for caveat in result.row()["caveats"]} == {"failed": 1, "out_of_steps": 1}
    assert "out of steps" in result.out
    assert 'id="episodes"' in (result.folder / "summary/report.html").read_text()


@pytest.mark.slow
def test_the_pages_show_the_whole_exchange_as_text(project, result, open_client, browser):
    client, run = open_client(), run_id(find_run(str(project.work_dir)))
    assert 'id="episodes"' in client.get(f"/run?{urlencode({'run': run})}").text
    page = browser.new_page()
    page.set_content(client.get(f"/samples?{urlencode({'run': run, 'search': 'malformed'})}").text)
    assert page.locator("article").count() == 1
    headings = page.locator(".exchange h3").all_inner_texts()
    assert headings == ["User", "Assistant", "Error from add", "Assistant", "Result of add", "Assistant"]
    assert page.locator("pre.call").all_text_contents() == ['add(malformed: {"amount":)', 'add({"amount": 2})']
    assert page.locator("pre.result").last.inner_text() == MARKUP
    assert page.locator("img").count() == 0


def test_a_baseline_that_ran_out_of_window_flatters_nobody(project):
    def play_either(body):
        way = "overflows" if body["model"] == "small" else "works"
        return play(body | {"messages": [{"role": "user", "content": way}, *body["messages"][1:]]})

    with ToolServer(play_either) as server:
        models = [server.model() | {"name": name, "model": name} for name in ("small", "large")]
        gates = [{"model": "large", "baseline": "small", "max_drop": 1}]
        result = project.run(models=models, datasets=[counting(project, *"abcd")], gates=gates)
    assert [caveat["kind"] for caveat in result.row(model="small")["caveats"]] == ["out_of_window"]
    assert (result.row(model="large")["score"], result.status) == (100, 3)
    assert "outgrew its window" in (result.folder / "summary/gate.json").read_text()


def test_a_release_that_an_older_score_judged_is_no_baseline(project):
    with ToolServer(play) as server:
        spec = {"models": [server.model()], "datasets": [counting(project, "works", "stumbles")]}
        name = server.model()["name"]
        assert project.run(**spec, gates=[{"model": name, "min_score": 90}]).status == 0
        project.write("counter.py", COUNTER.replace("== 2", ">= 2"))
        result = project.run(**spec, gates=[{"model": name, "baseline": {"last_passed": True}, "max_drop": 1}])
    assert result.status == 3
    assert "its environment, its max_steps or its simulated user differs" in result.out + result.err


def test_a_station_gives_episodes_only_to_the_environment_that_played_them(project):
    def run_elsewhere(work_dir):
        asked = len(server.bodies)
        station = ["--station-path", project.folder / "station", "--read-from-station"]
        result = project.run("-w", project.folder / work_dir, *station, **spec)
        return result.row()["score"], len(server.bodies) - asked

    (project.folder / "station").mkdir()
    with ToolServer(play) as server:
        spec = {"models": [server.model(revision="1")], "datasets": [counting(project, "works")]}
        assert [run_elsewhere("first"), run_elsewhere("second")] == [(100, 2), (100, 0)]
        project.write("counter.py", COUNTER.replace("== 2", "== 3"))
        assert run_elsewhere("third") == (0, 2)
