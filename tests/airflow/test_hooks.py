"""Hooks read a model's Connection, and let a task of the user's call that model."""

import json
import subprocess
import sys

import pytest

from airflow_compass import CompassError
from airflow_compass.hooks import OpenAIHook, TransformersHook, access_for
from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.backends import BackendTraits
from tests.support import tiny
from tests.support.tool_server import ToolServer, call, results

pytestmark = pytest.mark.airflow


@pytest.fixture
def add_connection(monkeypatch):
    """A function that defines a Connection, by its URI or by its fields, and returns its id."""

    def add(uri=None, **fields):
        monkeypatch.setenv("AIRFLOW_CONN_LLM", uri or json.dumps(fields))
        return "llm"

    return add


def test_generate_answers_in_order(add_connection, fake_llm):
    server = fake_llm("--api-key", "k3y-k3y", "--latency", 0.01)
    hook = OpenAIHook(add_connection(conn_type="compass_openai", host=server.url, password="k3y-k3y"))
    assert hook.generate("1 + 1", model="fake", max_tokens=8) == "The answer is 2."
    prompts = [f"{number} + 0" for number in range(20)] + [[{"role": "user", "content": "20 + 0"}]]
    assert hook.generate(prompts, model="fake") == [f"The answer is {number}." for number in range(21)]


def test_chat_returns_a_message_that_a_tool_loop_can_go_on_from(add_connection):
    tools = [{"type": "function", "function": {"name": "clock.read"}}]
    with ToolServer(lambda body: f"It is {results(body)[0]}." if results(body) else call("clock_read")) as server:
        hook = OpenAIHook(add_connection(conn_type="compass_openai", host=server.url))
        messages = [{"role": "user", "content": "What time is it?"}]
        messages.append(hook.chat(messages, model="fake", tools=tools))
        [made] = messages[-1]["tool_calls"]
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": "noon"})
        assert (made["name"], hook.chat(messages, model="fake", tools=tools)["content"]) == (
            "clock.read",
            "It is noon.",
        )


def test_the_connection_test_lists_the_servers_models(add_connection, fake_llm):
    server = fake_llm("--api-key", "k3y-k3y")
    hook = OpenAIHook(add_connection(conn_type="compass_openai", host=server.url, password="k3y-k3y"))
    assert hook.test_connection() == (True, f"Connected to {server.url}, which lists: fake.")


def test_generate_raises_if_any_prompt_fails(add_connection, fake_llm):
    hook = OpenAIHook(add_connection(conn_type="compass_openai", host=fake_llm("--poison", "bad").url))
    with pytest.raises(CompassError, match="prompt #1 failed: HTTP 500"):
        hook.generate(["1 + 1", "bad"], model="fake", retries=0)


def test_generate_refuses_generation_settings_in_two_places():
    with pytest.raises(CompassError, match="both generation and max_tokens"):
        TransformersHook().generate("1 + 1", model="unused", generation={"temperature": 1}, max_tokens=8)


@pytest.mark.parametrize(
    "fields",
    [
        {"conn_type": "openai", "host": "http://127.0.0.1:81/v1/", "password": "k3y"},
        {
            "conn_type": "openai",
            "extra": {"openai_client_kwargs": {"base_url": "http://127.0.0.1:81/v1", "api_key": "k3y"}},
        },
        {"conn_type": "compass_openai", "host": "http://127.0.0.1/v1", "port": 81, "password": "k3y"},
        {"uri": "compass-openai://http://:k3y@127.0.0.1:81/v1"},
        {"uri": "http://:k3y@127.0.0.1:81/v1"},
    ],
)
def test_each_way_of_writing_a_connection_gives_the_same_url_and_key(add_connection, fields):
    access = OpenAIHook(add_connection(**fields)).access()
    assert (access.base_url, access.api_key) == ("http://127.0.0.1:81/v1", "k3y")
    assert "k3y" not in repr(access)


API_ACCESS = Access(base_url="https://llm.example/v1", api_key="k3y")


def access_of(backend, add_connection):
    conn_id = add_connection(conn_type="http", host="https://llm.example/v1", password="k3y")
    return access_for(ModelSpec(name="m", backend=backend, model="m", conn_id=conn_id))


@pytest.mark.parametrize(
    ("backend", "access"),
    [
        *((backend, API_ACCESS) for backend in ("openai", "openai_responses", "anthropic", "gemini", "litellm")),
        *((backend, Access(api_key="k3y")) for backend in ("transformers", "vllm", "lmdeploy")),
        ("recorded", Access()),
    ],
)
def test_a_built_in_backend_gets_the_parts_of_a_connection_that_it_uses(add_connection, backend, access):
    assert access_of(backend, add_connection) == access


@pytest.mark.parametrize(
    ("traits", "access"),
    [
        (BackendTraits(), API_ACCESS),
        (BackendTraits(connection_type="acme"), API_ACCESS),
        (BackendTraits(connection_type="compass_transformers"), Access(api_key="k3y")),
        (BackendTraits(connection_type=None), Access()),
    ],
)
def test_a_plugins_traits_decide_how_its_connection_is_read(add_connection, monkeypatch, traits, access):
    plugin = type("AcmeBackend", (), {"traits": traits})
    monkeypatch.setattr("airflow_compass.spec.backends.load_plugin", {"acme": plugin}.get)
    assert access_of("acme", add_connection) == access


def test_airflow_is_imported_only_for_a_connection_and_opencompass_not_even_then(add_connection):
    add_connection(conn_type="compass_openai", password="k3y")
    script = """
import sys
from airflow_compass.hooks import access_for
from airflow_compass.spec import ModelSpec

access_for(ModelSpec(name="m", backend="openai", model="m"))
assert "airflow" not in sys.modules
assert access_for(ModelSpec(name="m", backend="openai", model="m", conn_id="llm")).api_key == "k3y"
assert "airflow_compass.opencompass" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_connection_is_named(project):
    model = {"name": "m", "backend": "openai", "model": "m", "conn_id": "nowhere"}
    result = project.run(models=[model], datasets=[project.sums()])
    assert result.status == 2
    assert "no Connection 'nowhere'" in result.err


def test_the_transformers_hook_generates_what_transformers_does(tmp_path):
    model = tiny.save_model(tmp_path)
    assert TransformersHook().generate(["sky"], model=model, max_tokens=5) == [tiny.Reference(model).greedy("sky", 5)]
    assert TransformersHook().test_connection()[0]
