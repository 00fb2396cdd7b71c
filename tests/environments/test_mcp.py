"""MCP servers as a source of tools, against a real one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_compass.environments.base import EpisodeError
from airflow_compass.environments.sessions import Session, Sessions
from airflow_compass.environments.settings import ClassSettings
from airflow_compass.errors import InputError
from tests.environments.shop import SHOP, refund, task
from tests.support.processes import kill_run_at, wait_until_gone
from tests.support.project import files_holding

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
KEY = "n0tes-k3y-0123456789"
COUNT = ["count", {}]


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number = listener.fileno()
        with subprocess.Popen(
            [*COMMAND, str(number)], pass_fds=[number], env=os.environ | {"NOTES_KEY": KEY}
        ) as server:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            server.kill()


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    monkeypatch.setenv("NOTES_KEY", KEY)
    monkeypatch.setenv("OTHER_KEY", "not for the server")


def test_each_episode_has_a_server_of_its_own(shopping):
    steps = [COUNT, ["count", {"step": "many"}], ["refuse", {}], ["table", {}], COUNT, "2"]
    rows = [task(*steps, answer="2"), task(["die", {}], answer="2")]
    result = shopping.run(rows, None, mcp_servers={"notes": {"command": COMMAND, "pass_env": ["NOTES_KEY"]}})
    assert shopping.statuses() == ["correct", "failed"]
    assert "got no result from the MCP server notes" in shopping.samples()[1]["error"]
    first, invalid, refused, table, second = shopping.results()
    assert [first, table, second] == ["1", '{"rows": 2}', "2"]
    assert "valid integer" in invalid
    assert refused.endswith("not with *** or None")
    assert result.summary["episodes"][0]["mean_tool_errors"] == 2
    names = [tool["function"]["name"] for tool in shopping.server.bodies[0]["tools"]]
    assert names == ["count", "die", "hang", "picture", "refuse", "table"]
    assert not files_holding(KEY, shopping.project.folder)


def test_a_url_serves_each_episode_in_a_session_beside_a_class(shopping, url):
    source = SHOP.replace(
        "return self.refunded ==", 'return [m["content"] for m in messages if m["role"] == "tool"] =='
    )
    count = ["notes_count", {}]
    rows = [task(count, refund(name), count, expected=["1", "Refunded.", "2"]) for name in "ABC"]
    rows.append(task(["notes_picture", {}]))
    server = {"url": url, "api_key_env": "NOTES_KEY", "prefix": "notes_", "tools": ["count", "picture"]}
    shopping.run(rows, source, mcp_servers={"notes": server})
    assert shopping.statuses() == ["correct", "correct", "correct", "failed"]
    assert "returned content of the type image" in shopping.samples()[3]["error"]
    assert not files_holding(KEY, shopping.project.folder)


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ([{"api_key_env": "NOTES_KEY"}] * 2, "2 tools are named 'count'. Give an MCP server a prefix"),
        ([{"api_key_env": "OTHER_KEY"}], "the MCP server notes0 could not be used"),
        ([{"url": None, "command": ["no-such-program"]}], "notes0 could not be used: FileNotFoundError"),
    ],
)
def test_a_server_that_cannot_be_used_stops_the_plan(shopping, url, servers, message):
    named = {f"notes{number}": {"url": url} | server for number, server in enumerate(servers)}
    with pytest.raises(InputError, match=message):
        shopping.load([task(answer="2")], None, mcp_servers=named)


def test_a_tool_that_has_changed_since_the_plan_fails_the_episode(url):
    planned = {"name": "count", "description": "Count down.", "parameters": {}}
    servers = {"notes": {"url": url, "api_key_env": "NOTES_KEY"}}
    sessions = Sessions(
        ClassSettings(servers=servers, server_tools={"notes": [planned]}, timeout=60, max_episodes=1), None
    )
    with pytest.raises(EpisodeError, match="has changed since this run was planned"):
        Session(sessions, {}, repeat=0).start()
    sessions.close()


def test_a_server_that_hangs_does_not_outlive_a_killed_run(shopping):
    pid = shopping.project.folder / "pid"
    rows = [{"question": json.dumps([["hang", {"file": str(pid)}]]), "answer": "2"}]
    spec = shopping.project.spec(**shopping.spec(rows, None, mcp_servers={"notes": {"command": COMMAND}}))
    processes = kill_run_at(spec, pid)
    assert int(pid.read_text()) in [process.pid for process in processes]
    wait_until_gone(processes)
