"""Rows that a simulated user plays with the model."""

import json

from tests.environments.shop import Shopping
from tests.support.tool_server import ToolServer, call, results


def agent(body):
    said = [message["content"] for message in body["messages"] if message["role"] == "user"]
    if body["messages"][-1]["role"] == "tool":
        return "It is done."
    if "Yes" in said[-1]:
        return ["One moment.", call("refund", order_id="A")]
    return "Shall I refund A?"


def user(body):
    wants, heard = body["messages"][0]["content"], body["messages"][-1]["content"]
    if "Shall I" in heard:
        return "Yes. [END]" if "HURRIED" in wants else "Yes."
    return "[END]" if "done" in heard or "ABSENT" in wants else "I want a refund."


def run(project, rows, **keys):
    with ToolServer(agent) as model, ToolServer(user) as simulator:
        shopping = Shopping(project, model)
        settings = {key: value for key, value in simulator.model().items() if key != "name"}
        return shopping, simulator, shopping.run(rows, spec={"user": settings}, **keys)


def test_each_side_sees_only_its_own_part(project):
    shopping, simulator, result = run(
        project,
        [{"user_instructions": "SECRET {wish}", "expected": ["A"], "shop": "Acme"}],
        prompt=[{"role": "system", "content": "You serve {shop}."}],
    )
    assert result.status == 0, result.err
    assert shopping.statuses() == ["correct"]
    assert "SECRET" not in json.dumps(shopping.server.bodies)
    assert shopping.server.bodies[0]["messages"] == [
        {"role": "system", "content": "You serve Acme."},
        {"role": "user", "content": "I want a refund."},
    ]
    last = simulator.bodies[-1]
    assert "SECRET {wish}" in last["messages"][0]["content"]
    assert [(message["role"], message["content"]) for message in last["messages"][2:]] == [
        ("assistant", "I want a refund."),
        ("user", "Shall I refund A?"),
        ("assistant", "Yes."),
        ("user", "One moment.\n\nIt is done."),
    ]
    assert "tools" not in last
    assert "Acme" not in json.dumps(last)
    assert not results(last)


def test_who_speaks_first_and_last(project):
    rows = [
        {"question": "Refund, please.", "goal": "CALM", "expected": ["A"]},
        {"goal": "HURRIED", "expected": ["A"]},
        {"question": "Nobody answers.", "expected": ["A"]},
        {"goal": "ABSENT", "expected": []},
    ]
    shopping, simulator, _ = run(project, rows, user_instructions="goal")
    assert shopping.statuses() == ["correct", "correct", "wrong", "failed"]
    calm = next(body["messages"] for body in simulator.bodies if "CALM" in body["messages"][0]["content"])
    assert calm[2] == {"role": "assistant", "content": "Refund, please."}
    assert len(simulator.bodies) == 5


def test_the_plan_refuses_rows_that_no_user_would_play_or_that_show_the_instructions(shopping):
    rows = [{"user_instructions": "Ask.", "expected": ["A"]}]
    assert "simulated user" in shopping.run(rows).err
    assert "only the simulated user may see" in shopping.run(rows, prompt="{user_instructions}").err
    assert not shopping.server.bodies
