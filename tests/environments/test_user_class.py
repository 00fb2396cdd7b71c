"""A user's class, from the spec to the score."""

import json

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
