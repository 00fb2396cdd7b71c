"""A user's class, from the spec to the score."""

import json

import pytest

from tests.environments.shop import SHOP, refund, task, with_methods


def test_episodes_are_scored_by_their_state_and_a_new_score_asks_nothing(shopping):
    rows = [
        task(refund("A"), refund("B"), expected=["A", "B"], context="HIDDEN", choices=["HIDDEN", "too"]),
        task(refund("C"), expected=["HIDDEN"], documents=["HIDDEN"], answer="HIDDEN", system="Be brief."),
    ]
    result = shopping.run(rows)
    assert result.status == 0, result.err
    assert shopping.statuses() == ["correct", "wrong"]
    assert result.row(metric="score")["score"] == 50
    bodies = shopping.server.bodies
    assert len(bodies) == 5
    assert "HIDDEN" not in json.dumps(bodies)
    assert [{"role": "system", "content": "Be brief."}, {"role": "user", "content": rows[1]["question"]}] in [
        body["messages"] for body in bodies
    ]
    schema = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
    assert bodies[0]["tools"][0]["function"] == {
        "name": "refund",
        "description": "Refund an order.",
        "parameters": schema,
    }

    changed = shopping.run(rows, SHOP.replace('self.refunded == self.row["expected"]', "len(self.refunded) / 4"))
    assert changed.row(metric="score")["score"] == 37.5
    assert changed.row(metric="score")["protocol"] != result.row(metric="score")["protocol"]
    assert len(shopping.server.bodies) == 5


def test_the_models_mistakes_and_a_tools_exception_go_back_to_the_model(shopping):
    steps = [["refnud", {}], ["score", {"messages": []}], ["refund", {"order": 1}], ["refund", "{bad"]]
    result = shopping.run([task(*steps, refund("A"), refund("A"), expected=["A"])])
    assert shopping.results() == [
        "Error: there is no tool 'refnud'. The tools are: refund.",
        "Error: there is no tool 'score'. The tools are: refund.",
        "Error: the arguments of refund are not valid. order: Extra inputs are not permitted; order_id: Field required",
        "Error: the call could not be read. Give a tool's name, and its arguments as a JSON object.",
        "Refunded.",
        "Error: ValueError: A is refunded already",
    ]
    assert shopping.statuses() == ["correct"]
    assert result.summary["episodes"][0]["mean_tool_errors"] == 5


def test_episodes_share_no_state_and_a_replay_asks_nothing(shopping):
    source = with_methods(
        """
        @tool
        def visit(self):
            VISITS.append(1)
            self.row["expected"].append("changed")
            draws = [random.random(), numpy.random.rand(), FIRST, list(set("abcdefgh"))]
            return [len(VISITS), len(self.row["expected"]), *draws]
        """,
        top="import numpy, random\nVISITS = []\nFIRST = random.random()\n",
    )
    rows = [task(["visit", {}], number=number) for number in range(3)]
    keys = {"repeats": 2, "generation": {"temperature": 1}}
    assert shopping.run(rows, source, **keys).status == 0
    results = [json.loads(body["messages"][-1]["content"]) for body in shopping.server.bodies if body["messages"][1:]]
    assert [result[:2] for result in results] == [[1, 1]] * 6
    assert len({result[2] for result in results}) == 6
    asked = len(shopping.server.bodies)
    assert shopping.run(rows, source + "# Changed.", **keys).status == 0
    assert len(shopping.server.bodies) == asked


def test_inherited_async_and_static_methods_are_tools(shopping):
    source = (
        SHOP
        + """
import asyncio

class Outlet(Shop):
    def refund(self, order_id: str):
        return super().refund(order_id.upper())

    @tool
    async def list(self, ids: "list[int]"):
        self.loop = asyncio.get_running_loop()
        return ids

    @tool()
    @staticmethod
    def close(ticket: int):
        return f"Closed {ticket}."

    async def score(self, messages):
        call = messages[1]["tool_calls"][0]
        return {
            "done": self.refunded == ["A"] and self.loop is asyncio.get_running_loop(),
            "plain": (call["name"], call["arguments"]) == ("refund", {"order_id": "a"}),
            "openai": call["function"] == {"name": "refund", "arguments": '{"order_id": "a"}'},
            "answered": messages[2]["tool_call_id"] == call["id"] and messages[-1]["content"] == "Done.",
        }
"""
    )
    rows = [task(refund("a"), ["list", {"ids": ["1"]}], ["close", {"ticket": 7}])]
    result = shopping.run(rows, source, environment="shop.py:Outlet")
    assert shopping.results() == ["Refunded.", "[1]", "Closed 7."]
    assert shopping.samples()[0]["scores"] == {"done": 1, "plain": 1, "openai": 1, "answered": 1}
    assert shopping.server.bodies[0]["tools"][0]["function"]["description"] == "Refund an order."
    assert "The close" not in result.err


def test_an_episode_that_runs_out_of_steps_is_scored_as_it_stands(shopping):
    result = shopping.run([task(refund("A"), refund("B"), refund("C"), expected=["A", "B"])], max_steps=2)
    assert shopping.statuses() == ["correct"]
    assert result.summary["episodes"][0]["out_of_steps"] == 1
    assert len(shopping.server.bodies) == 2


def test_the_users_later_turns_follow_each_reply(shopping):
    script = json.dumps(["Which?", refund("A")])
    messages = [{"role": "user", "content": script}, {"role": "user", "content": "Order A."}]
    result = shopping.run([{"turns": [message["content"] for message in messages], "expected": ["A"]}])
    assert result.status == 0, result.err
    assert shopping.statuses() == ["correct"]
    assert shopping.server.bodies[1]["messages"] == [
        messages[0],
        {"role": "assistant", "content": "Which?"},
        messages[1],
    ]


@pytest.mark.parametrize("scorer", [{}, {"scorer": "exact"}])
def test_a_scorer_reads_the_last_reply(shopping, scorer):
    source = with_methods("@tool\ndef search(self): return self.row['documents']")
    if not scorer:
        source = source.replace("def score", "def unused")
    rows = [
        {"question": json.dumps([["search", {}], "Paris"]), "answer": answer, "documents": [f"It is {answer}."]}
        for answer in ("Paris", "Rome")
    ]
    result = shopping.run(rows, source, **scorer)
    assert result.status == 0, result.err
    assert shopping.statuses() == ["correct", "wrong"]
    assert shopping.server.bodies[0]["messages"] == [{"role": "user", "content": rows[0]["question"]}]
    assert shopping.results()[0].startswith('["It is')


def test_the_keys_of_a_score_need_a_direction_for_a_gate(shopping):
    source = SHOP.replace('self.refunded == self.row["expected"]', '{"refunds": len(self.refunded) / 2}')
    rows = [task(refund("A"))]
    spec = {
        "models": [shopping.server.model(name=name) for name in ("old", "new")],
        "gates": [{"model": "new", "baseline": "old", "max_drop": 1}],
    }
    assert "metrics: {refunds: {higher_is_better: true}}" in shopping.run(rows, source, spec).err
    assert "Did you mean 'refunds'" in shopping.run(rows, source, metrics={"refund": {"higher_is_better": False}}).err
    assert not shopping.server.bodies
    result = shopping.run(rows, source, spec, metrics={"refunds": {"higher_is_better": False}})
    assert result.row(metric="refunds")["higher_is_better"] is False
