"""A gate on a metric that only some samples bear on."""

import json

import pytest

from tests.support.call_files import row, weather


def interval_of_no_call(project, rows_with_calls, needless_calls):
    rows = [row(f"Hello {number}") for number in range(5)]
    rows += [row(f"Weather in town {number}?", weather(f"town {number}")) for number in range(rows_with_calls)]
    project.jsonl("calls.jsonl", rows)
    models = []
    for name, wrong in (("old", 0), ("new", needless_calls)):
        calls = [[weather("Oslo")] if index < wrong else row["expected_calls"] for index, row in enumerate(rows)]
        lines = [
            {"dataset": "calls", "index": index, "response": f"I am {name}.", "tool_calls": made}
            for index, made in enumerate(calls)
        ]
        models.append({"name": name, "backend": "recorded", "model": project.jsonl(f"{name}.jsonl", lines).name})
    gate = {"model": "new", "baseline": "old", "dataset": "calls", "metric": "no_call", "max_drop": 1}
    dataset = {"name": "calls", "path": "calls.jsonl", "scorer": "tool_call"}
    result = project.run(models=models, datasets=[dataset], gates=[gate])
    [check] = json.loads((result.folder / "summary/gate.json").read_text())["checks"]
    return check["verdict"], *(check["comparison"][key] for key in ("samples", "low", "high"))


@pytest.mark.parametrize("needless_calls", [0, 1])
def test_samples_that_do_not_bear_on_it_make_it_no_surer(project, needless_calls):
    alone = interval_of_no_call(project, 0, needless_calls)
    assert alone[:2] == ("inconclusive", 5)
    assert interval_of_no_call(project, 200, needless_calls) == alone
