"""What `plan` pins of a user's code, and what it finds before anything is spent."""

import shutil
from pathlib import Path

import pytest

from airflow_compass.datasets import load_dataset
from airflow_compass.environments.base import EpisodeError
from airflow_compass.environments.sessions import Session, Sessions
from airflow_compass.environments.settings import ClassSettings
from airflow_compass.errors import InputError
from airflow_compass.runners.inputs import restore_inputs, store_inputs
from airflow_compass.spec.loading import load_spec
from airflow_compass.store import Location, RunFolder
from tests.environments.shop import SHOP, refund, task, with_methods

ROWS = [task(expected=["A"])]


def call_in(environment, name):
    """Call a tool as a worker would, which has only the plan."""
    sessions = Sessions(ClassSettings(**environment.settings), environment.source)
    try:
        [message] = Session(sessions, {}, repeat=0).run([{"id": "1", "name": name, "arguments": {}}])
        return message["content"]
    finally:
        sessions.close()


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        (SHOP, {"environment": "shpo.py:Shop"}, r"Did you mean .*shop\.py"),
        (SHOP, {"environment": "shop.py:Shpo"}, "Did you mean 'Shop'"),
        (SHOP, {"environment": "shop.py"}, "file.py:Class or module:Class"),
        (SHOP, {"method": "ppl"}, "needs method: gen"),
        (None, {"max_steps": 3}, "no effect without an 'environment'"),
        ("x = 1\nimport nowhere", {}, r"No module named 'nowhere' \(shop.py, line 2\)"),
        ("import os; os._exit(2)", {}, "does not load: it ended its process"),
        (SHOP.replace("@tool", ""), {}, "has no tools"),
        (SHOP.replace("self, row", "self"), {}, "must take the row"),
        (SHOP.replace("self, messages", "self"), {}, "must take the messages"),
        (SHOP.replace("def score", "@tool\n    def score"), {}, "the model could call it"),
        (SHOP.replace("order_id: str", "**order"), {}, "the tool refund has no schema: .* order cannot be filled"),
        (SHOP.replace("order_id: str", "order_id: 'Shop'"), {}, "the tool refund has no schema"),
        (SHOP.replace("= row", "= row['db']"), {}, "tasks.jsonl, line 1: The __init__ .* KeyError: 'db'"),
    ],
)
def test_a_flaw_stops_the_plan(shopping, source, keys, message):
    with pytest.raises(InputError, match=message):
        shopping.load(ROWS, source, **keys)


def test_the_plan_tells_of_a_score_that_doing_nothing_earns(shopping):
    assert shopping.load([task(), task(expected=["A"])]).notices == []
    [notice] = shopping.load([task(), task(refund("A"))]).notices
    assert "a model that does nothing gets full marks on all 2 rows" in notice


def test_the_modules_beside_a_file_travel_in_the_plan(shopping):
    project = shopping.project
    source = with_methods("@tool\ndef price(self):\n    from rules.prices import PRICE\n    return PRICE")
    project.write("rules/prices.py", "from .base import BASE\nPRICE = BASE + 1")
    project.write("unrelated.py", "")
    project.write("rules/base.py", "BASE = 1")
    first = shopping.load(ROWS, source).environment
    project.write("rules/base.py", "BASE = 2")
    second = shopping.load(ROWS, source).environment
    assert first.version != second.version
    assert sorted(first.settings["siblings"]) == ["rules/__init__.py", "rules/base.py", "rules/prices.py"]

    project.write("rules/base.py", "BASE = 1\nURL = 'postgres://me:hunter2@db/shop'")
    with pytest.raises(InputError, match=r"base.py, line 2, holds a key or password"):
        shopping.load(ROWS, source)
    shutil.rmtree(project.folder / "rules")
    (project.folder / "shop.py").unlink()
    assert [call_in(first, "price"), call_in(second, "price")] == ["2", "3"]


def test_a_module_is_pinned_with_what_it_imports(shopping, monkeypatch):
    project = shopping.project
    project.write("lib/acme/__init__.py", "")
    project.write(
        "lib/acme/shop.py", with_methods("@tool\ndef price(self):\n    from . import prices\n    return prices.PRICE")
    )
    project.write("lib/acme/prices.py", "PRICE = 1")
    monkeypatch.syspath_prepend(project.folder / "lib")
    planned = shopping.load(ROWS, None, environment="acme.shop:Shop").environment
    project.write("lib/acme/unrelated.py", "")
    assert call_in(planned, "price") == "1"

    project.write("lib/acme/prices.py", "PRICE = 22")
    assert shopping.load(ROWS, None, environment="acme.shop:Shop").environment.version != planned.version
    with pytest.raises(EpisodeError, match=r"acme\.prices is missing, or has changed"):
        call_in(planned, "price")


def test_a_file_that_is_opened_on_import_is_not_shared(shopping):
    shopping.project.write("stock.txt", "cups")
    top = "from pathlib import Path\nSTOCK = open(Path(__file__).with_name('stock.txt'))\n"
    source = with_methods("@tool\ndef stock(self): self.refunded = [STOCK.read()]", top)
    result = shopping.run([task(["stock", {}], expected=["cups"], number=number) for number in range(2)], source)
    assert shopping.statuses() == ["correct"] * 2
    assert "leaves an open file" in result.out + result.err


def test_a_module_that_the_code_finds_by_itself_is_part_of_the_version(shopping):
    source = f"import os, sys\nsys.path.append(os.path.dirname(__file__) + '/vendor')\nimport rates\n{SHOP}"
    versions = set()
    for text in ("RATE = 1", "RATE = 22"):
        shopping.project.write("vendor/rates.py", text)
        versions.add(shopping.load(ROWS, source).environment.version)
    assert len(versions) == 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Hello."}, "has no column 'question'"),
        ({"task": "refund-1", "instruction": "Refund A."}, "the task could be in 'task' or 'instruction'"),
        ({"input": {"text": "Refund A.", "orders": {}}}, r'line 1: input is an object.* prompt: "\{input.text\}"'),
    ],
)
def test_an_unclear_task_stops_the_plan(shopping, row, message):
    with pytest.raises(InputError, match=message):
        shopping.load([row])


@pytest.mark.parametrize("keys", [{}, {"scorer": "exact"}])
def test_nested_state_is_hidden_too(shopping, keys):
    inputs = {"question": "Refund A.", "system": "Be brief.", "orders": "HIDDEN", "context": "HIDDEN"}
    dataset = shopping.load([{"inputs": inputs, "expected": ["A"], "history": [["HIDDEN", "too"]]}], **keys)
    [sample] = dataset.samples
    assert [message["content"] for message in (*sample.preamble.system, *sample.question)] == ["Be brief.", "Refund A."]
    assert sample.row["inputs"] == inputs
    assert dataset.notices == []


def test_a_remote_plan_gets_the_modules_of_a_class_and_no_file_of_a_server(shopping):
    project = shopping.project
    project.write("prices.py", "KETTLE = 20\n")
    key_file = project.write("credentials.json", "private")
    server = {"command": ["/bin/sh", "server.sh"], "env": {"CREDENTIALS_FILE": str(key_file)}}
    document = shopping.spec([task()], "import prices\n" + SHOP)
    document["datasets"].append({"name": "search", "path": "tasks.jsonl", "mcp_servers": {"notes": server}})
    spec = load_spec(document, folder=project.folder)

    copies = store_inputs(spec, RunFolder(Location.of(str(project.folder / "run"))))
    assert sorted(Path(path).name for path in copies) == ["prices.py", "shop.py", "tasks.jsonl"]
    restored = restore_inputs(spec, copies, project.folder / "pod")
    assert restored.datasets[1].mcp_servers == spec.datasets[1].mcp_servers
    assert "prices.py" in load_dataset(restored.datasets[0], seed=0).environment.settings["siblings"]
