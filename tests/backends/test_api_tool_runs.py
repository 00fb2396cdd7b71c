"""Whole runs with tools against each vendor's stand-in."""

import pytest

from tests.environments.shop import SHOP
from tests.support.servers import completion
from tests.support.tool_server import ScriptedCall, call
from tests.support.tool_vendors import Step

ROOT = {"name": "math.sqrt", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}


def roots(project):
    row = {
        "messages": [{"role": "user", "content": "The root of four?"}],
        "tools": [{"type": "function", "function": ROOT}],
        "answer": [{"name": "math.sqrt", "arguments": {"a": 4}}],
    }
    return {"name": "roots", "path": project.jsonl("roots.jsonl", [row]).name, "scorer": "tool_call"}


@pytest.mark.parametrize("name", ["openrouter", "responses", "anthropic", "gemini"])
def test_signed_reasoning_comes_back_from_the_cache_for_a_later_step(project, tool_vendor, name):
    def model(seen):
        steps = [Step(calls=[call("refund", order_id="A")]), Step(calls=[call("refund", order_id="B")]), Step("Done.")]
        return steps[len(seen.results)]

    server, model_keys = tool_vendor(name, model)
    project.write("shop.py", SHOP)
    tasks = project.jsonl("tasks.jsonl", [{"question": "Refund both.", "expected": ["A", "B"]}])

    def run(max_steps):
        dataset = {"name": "orders", "path": tasks.name, "environment": "shop.py:Shop", "max_steps": max_steps}
        return project.run(models=[model_keys], datasets=[dataset])

    run(max_steps=1)
    assert run(max_steps=5).row(dataset="orders")["score"] == 100
    assert [seen.returned for seen in server.seen] == [0, 1, 2]
    assert run(max_steps=6).status == 0
    assert len(server.calls) == 3


def test_a_malformed_call_is_cached_and_scored_wrong(project, tool_vendor):
    server, model = tool_vendor("chat", lambda seen: Step(calls=[ScriptedCall("math_sqrt", "{a: 4}")]))
    for _ in range(2):
        project.run(models=[model], datasets=[roots(project)])
        [sample] = project.samples()
        assert sample["status"] == "wrong"
        assert sample["tool_calls"] == [{"name": "math.sqrt", "arguments": {}, "malformed": "{a: 4}"}]
    assert len(server.calls) == 1


def test_a_call_in_the_text_keeps_its_tools_name_in_the_cache(project, scripted):
    server = scripted(lambda request: completion('<tool_call>{"name": "math_sqrt", "arguments": {"a": 4}}</tool_call>'))
    for _ in range(2):
        assert project.run(models=[server.model()], datasets=[roots(project)]).row(dataset="roots")["score"] == 100
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"chat": False}, "chat: false"),
        ({"options": {"one_message": True}}, "one_message"),
        ({"options": {"extra_body": {"tools": [{"type": "web_search"}]}}}, "options.extra_body"),
        ({"options": {"extra_body": {"tools": None}}}, "options.extra_body"),
    ],
)
def test_plan_refuses_a_model_that_would_not_see_the_tools(project, scripted, keys, cause):
    server = scripted(lambda request: completion("No."))
    result = project.run(models=[server.model(**keys)], datasets=[roots(project)])
    assert "cannot be offered tools" in result.err
    assert cause in result.err
    assert not server.calls
