"""BFCL's multi-turn categories: the rules of the loop, and the process in which the calls run."""

import sys
from contextlib import closing

import pytest

from airflow_compass.bridges.bfcl.package import BfclPackage
from airflow_compass.datasets import load_dataset
from airflow_compass.environments.base import WindowError
from airflow_compass.environments.registry import open_environment
from airflow_compass.errors import InputError
from airflow_compass.records import Reply
from airflow_compass.records.tool_shapes import read_call
from airflow_compass.spec import DatasetSpec
from tests.support.tool_server import ToolServer, call

DONE = "Done."
# The right steps of the second question, turn by turn.
LIST_FILES = [[("ls", {"a": True})], DONE]
MOVE_LOG = [[("cd", {"folder": "workspace"}), ("mv", {"source": "log.txt", "destination": "archive"})], DONE]
SEARCH_LOG = [[("cd", {"folder": "archive"})], [("grep", {"file_name": "log.txt", "pattern": "Error"})], DONE]
SHOW_END = [[("tail", {"file_name": "log.txt", "lines": 20})], DONE]
IDLE = [("pwd", {})]
CALCULATOR = {"id": "multi_turn_base_0", "involved_classes": ["MathAPI"], "initial_config": {}}


class ScriptedExchange:
    """Replies with the given steps: a text, a list of calls, or an exception to raise."""

    def __init__(self, sample, steps):
        self.opening = sample.question
        self.offered = []
        self._steps = iter(steps)

    async def ask_model(self, messages, tools):
        self.offered.append([tool["name"] for tool in tools])
        step = next(self._steps)
        if isinstance(step, Exception):
            raise step
        return Reply(text=step) if isinstance(step, str) else Reply(tool_calls=as_calls(*step))

    async def call(self, function, *arguments):
        return function(*arguments)


def as_calls(*calls):
    return [read_call({"name": name, "arguments": arguments}) for name, arguments in calls]


@pytest.fixture
def play(data_dir, bfcl_python):
    """Return a function that plays the second question of a category, and gives the result and the exchange."""

    def run(steps, subset="multi_turn_base", **keys):
        dataset = load_dataset(DatasetSpec(name="bfcl", subsets=[subset], first=2, **keys), 0)
        exchange = ScriptedExchange(dataset.samples[1], steps)
        with closing(open_environment(dataset.environment)) as environment, pytest.raises(StopIteration) as end:
            environment.play(dataset.samples[1], exchange).send(None)
        return end.value.value, exchange

    return run


@pytest.fixture
def package(bfcl_python):
    with closing(BfclPackage()) as package:
        yield package


@pytest.mark.parametrize(
    ("steps", "ending", "note"),
    [
        ([*LIST_FILES, *[IDLE] * 19, *MOVE_LOG, *SEARCH_LOG, *SHOW_END], "finished", None),
        (
            [*LIST_FILES, *[IDLE] * 21],
            "max_steps",
            "In turn 2, it was still calling functions when it ran out of steps.",
        ),
        ([*LIST_FILES, *MOVE_LOG, *SEARCH_LOG, SHOW_END[0], *[IDLE] * 20], "max_steps", None),
        ([*LIST_FILES, WindowError()], "window", "In turn 2, the exchange outgrew the model's window."),
        ([*LIST_FILES, DONE, DONE, DONE], "finished", "It makes no call in turn 2, which needs one."),
        (
            [*LIST_FILES, IDLE, *[DONE] * 3],
            "finished",
            "After turn 2, the state differs from the expected one in: root.",
        ),
        (
            [IDLE, *[DONE] * 4],
            "finished",
            'By the end of turn 1, no call has given the expected result {"current_directory_content": ["workspace"]}.',
        ),
    ],
)
def test_an_episode_ends_and_is_judged_by_the_authors_rules(play, steps, ending, note):
    result, exchange = play(steps)
    assert (result.ending, result.note, result.scores) == (ending, note, {"accuracy": float(note is None)})
    assert len(exchange.offered) == len(steps)


def test_max_steps_bounds_the_whole_episode(play):
    result, exchange = play([*LIST_FILES, *MOVE_LOG], max_steps=3)
    assert (result.ending, result.scores, len(exchange.offered)) == ("max_steps", {"accuracy": 0}, 3)


def test_a_malformed_call_ends_the_turn_and_no_call_of_its_reply_runs(play):
    result, _ = play([[("ls", {"a": True}), ("ls", "{")], DONE, DONE, DONE])
    roles = [message["role"] for message in result.messages[:6]]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]
    assert result.note == "It makes no call in turn 1, which needs one."


def test_a_function_is_held_back_until_its_turn(play):
    result, exchange = play([DONE] * 5, "multi_turn_miss_func")
    assert ["mv" in names for names in exchange.offered] == [False, False, True, True, True]
    assert result.messages[4]["content"].startswith("I have updated some more functions")


def test_a_models_words_never_run_as_code(package, tmp_path):
    marker = tmp_path / "marker"
    code = f"open({str(marker)!r}, 'w')"
    calls = as_calls(
        ("open", {"file": str(marker), "mode": "w"}),
        (f"{code} and add", {"a": 1, "b": 2}),
        ("add", {f"a={code},b": 2}),
        ("add", {"a": f"'+str({code})+'", "b": f"\\',{code},'"}),
        ("add.__self__.__init__", {}),
    )
    results = package.execute(CALCULATOR, [], calls)
    package.find_fault(CALCULATOR, [[calls]], [["add(a=1,b=2)"]])

    assert not marker.exists()
    assert results[0] == {"content": "Error during execution: name 'open' is not defined", "is_error": True}
    assert [result["is_error"] for result in results] == [True, True, True, False, True]


def test_a_call_that_would_fill_the_memory_fails_alone(package):
    calls = as_calls(("multiply", {"a": "text", "b": 10**9}), ("add", {"a": 1, "b": 2}))
    assert [result["is_error"] for result in package.execute(CALCULATOR, [], calls)] == [True, False]


def test_episodes_share_no_state_not_even_the_constants_that_the_package_changes(package):
    config = {"TravelAPI": {"access_token": "token", "token_expires_in": 100}}
    task = {"id": "multi_turn_long_context_0", "involved_classes": ["TravelAPI"], "initial_config": config}
    cards = as_calls(("get_all_credit_cards", {}))
    flight = {"travel_date": "2024-11-11", "travel_from": "SFO", "travel_to": "LAX", "travel_class": "economy"}
    booking = as_calls(("book_flight", {"access_token": "token", "card_id": "1234567812345678", **flight}))

    before = package.execute(task, [], cards)
    assert package.execute(task, booking, cards) != before
    assert package.execute(task, [], cards) == before


@pytest.mark.parametrize("python", [None, sys.executable, "/no/such/python"])
def test_without_the_package_plan_names_the_fix(python, monkeypatch):
    monkeypatch.setenv("COMPASS_BFCL_PYTHON", python or "")
    with pytest.raises(InputError, match=r"pip install --no-deps bfcl-eval==2026\.3\.23 .* COMPASS_BFCL_PYTHON"):
        load_dataset(DatasetSpec(name="bfcl", subsets=["multi_turn_base"]), 0)


def test_single_and_multi_turn_subsets_run_together_as_they_do_apart(project, data_dir, bfcl_python):
    def run(*subsets):
        dataset = {"name": "bfcl", "subsets": list(subsets), "first": 2}
        result = project.run(models=[server.model()], datasets=[dataset])
        assert result.status == 0, result.err
        return {row["subset"]: (row["score"], row["protocol"]) for row in result.summary["rows"] if row["subset"]}

    def model(body):
        return DONE if body["messages"][-1]["role"] == "tool" else call("math_factorial", number=5)

    with ToolServer(model) as server:
        apart = run("simple_python") | run("multi_turn_base")
        requests = len(server.bodies)
        together = run("multi_turn_base", "simple_python")

    assert requests == len(server.bodies) == 2 + 2 * 8
    assert together == apart
    assert {body.get("max_tokens") or body["max_completion_tokens"] for body in server.bodies} == {1024}
    assert {subset: score for subset, (score, _) in together.items()} == {"simple_python": 50, "multi_turn_base": 0}
