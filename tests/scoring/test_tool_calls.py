"""The tool_call scorer, and what the other scorers make of calls."""

import itertools
import json

import pytest

from airflow_compass.records import EpisodeResult, Judgment, Reply, Sample
from airflow_compass.records.tool_shapes import read_call
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer
from tests.support.call_files import CLOCK, EMAIL, WEATHER, offered, row, user, weather
from tests.support.tool_server import ToolServer, call

OSLO, ROME = weather("Oslo"), weather("Rome")


def attempt(expected, calls=(), tools=(WEATHER, EMAIL, CLOCK), **reply):
    sample = Sample(index=0, question=[user("Weather?")], tools=list(tools), reference=expected)
    return Attempt(sample, Reply(tool_calls=[read_call(call, "id") for call in calls], **reply))


def score(*arguments, settings=None, **keywords):
    return open_scorer(plan_scorer({"tool_call": settings}, "")).score(attempt(*arguments, **keywords))


def is_right(expected, given, schema=None, **settings):
    """Whether a call with one argument is right. Ellipsis leaves the argument out."""
    parameters = {"type": "object", "properties": {"x": schema or {}}, "$defs": {"unit": {"default": "C"}}}
    calls = [[{"name": "f", "arguments": {} if value is ... else {"x": value}}] for value in (expected, given)]
    return score(*calls, tools=[{"name": "f", "parameters": parameters}], settings=settings).primary == 1


@pytest.mark.parametrize(
    ("expected", "calls", "earned", "note"),
    [
        ([OSLO], [OSLO], "accuracy right_tool valid_arguments right_values", ""),
        ([OSLO, ROME], [ROME, OSLO], "accuracy right_tool valid_arguments right_values", ""),
        ([OSLO], [ROME], "right_tool valid_arguments", 'city is "Rome", not "Oslo"'),
        ([OSLO, ROME], [OSLO, OSLO], "right_tool valid_arguments", 'city is "Oslo", not "Rome"'),
        ([OSLO], [weather("Oslo", lang="no")], "right_tool valid_arguments", 'lang is "no", and should be left out'),
        ([weather("Oslo", days=2)], [OSLO], "right_tool valid_arguments", "days is missing"),
        ([OSLO], [weather(5)], "right_tool", "at city, 5 is not of type 'string'"),
        ([OSLO], [OSLO | {"arguments": '{"city": "Os'}], "right_tool", "A call is malformed"),
        ([OSLO], [OSLO, OSLO], "valid_arguments", "calls get_weather 2 times, and should call it once"),
        ([OSLO, ROME], [OSLO], "valid_arguments", "calls get_weather once, and should call it 2 times"),
        ([OSLO], [OSLO, {"name": "get_time"}], "valid_arguments", "calls get_time, which it should not"),
        ([OSLO], [OSLO | {"name": "getWeather"}], "", "No tool is named 'getWeather'"),
        ([OSLO], [], "", "does not call get_weather"),
        ([{"name": "get_time", "arguments": {}}], [{"name": "get_time", "arguments": "[]"}], "right_tool", "malformed"),
        ([], [], "accuracy no_call", ""),
        ([], [OSLO], "", "should call nothing"),
        ([], [{"name": "", "arguments": "{"}], "", "malformed"),
    ],
)
def test_each_metric_has_its_own_fault(expected, calls, earned, note):
    result = score(expected, calls, text="Well.")
    assert [name for name, value in result.values.items() if value] == earned.split()
    assert note in result.note if note else result.note is None
    weighted = [name for name, (_, weight) in result.counts.items() if weight]
    assert weighted == (["right_tool", "valid_arguments", "right_values"] if expected else ["no_call"])


@pytest.mark.parametrize("reply", [{"text": " "}, {"text": "No.", "refused": True}, {"text": "I", "cut_off": True}])
@pytest.mark.parametrize("name", ["tool_call", "judge", {"cascade": ["tool_call", "judge"]}])
def test_an_empty_refused_or_cut_off_reply_has_not_called_nothing(reply, name):
    scorer = open_scorer(plan_scorer(name, ""))
    scorer.consult(lambda queries: [Judgment(key="", verdict="A") for _ in queries])
    silent = attempt([], **reply)
    assert not (scorer.takes(silent) and scorer.score(silent).has_answer)
    assert scorer.score(attempt([], text="Hello.")).primary == 1
    assert scorer.score(attempt([OSLO], [OSLO | {"arguments": "{"}])).values["accuracy"] == 0


NESTED = {"type": "array", "items": {"anyOf": [{"properties": {"unit": {"$ref": "#/$defs/unit"}}}, {"type": "null"}]}}


@pytest.mark.parametrize(
    ("expected", "given", "schema", "right"),
    [
        (1, 1.0, {"type": "integer"}, True),
        (1, True, None, False),
        (False, 0, None, False),
        (1, "1", None, False),
        ([{"a": 1}], [{"a": True}], None, False),
        (2**53 + 1, float(2**53), None, False),
        ("Oslo", "oslo", None, False),
        ([1, 2], [2, 1], None, False),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, None, True),
        (..., "C", {"default": "C"}, True),
        ("C", ..., {"default": "C"}, True),
        (..., "F", {"default": "C"}, False),
        (..., True, {"default": 1}, False),
        (..., None, {"type": ["string", "null"]}, True),
        (..., None, {"type": "string"}, False),
        (..., None, {"type": "string", "default": None}, True),
        (..., None, {"default": 10}, False),
        (None, ..., {"default": 10}, False),
        ({"phone": None}, {}, {"type": "object"}, False),
        ([{}], [{"unit": "C"}], NESTED, True),
        ([{}], [{"unit": "F"}], NESTED, False),
        ({"$any_of": ["Oslo", "OSL"]}, "OSL", None, True),
        ({"$any_of": ["Oslo", "OSL"]}, "Rome", None, False),
        ({"$any_of": ["Oslo", "OSL"]}, ..., None, False),
        ({"$any_of": ["Oslo", None]}, ..., {"default": "Rome"}, True),
        ({"$any_of": ["Oslo", None]}, "Rome", {"default": "Rome"}, True),
        ("Oslo", {"$any_of": ["Oslo"]}, None, False),
    ],
)
def test_values(expected, given, schema, right):
    assert is_right(expected, given, schema) is right


def test_settings_loosen_only_what_they_name():
    assert is_right("New York", " new  york", ignore_case=True)
    assert not is_right("New York", "NewYork", ignore_case=True)
    for name in ("x", "f.x"):
        assert is_right("cats", "kittens", free_text=name)
        assert is_right([1, 2, 2], [2, 1, 2], any_order=name)
    assert is_right([{"note": "a", "id": 1}], [{"note": "b", "id": 1}], free_text="x.note")
    assert not is_right([{"note": "a", "id": 1}], [{"note": "a", "id": 2}], free_text="x.note")
    assert not is_right("cats", "kittens", free_text="g.x")
    assert not any(is_right("cats", given, {"type": "string"}, free_text="x") for given in (..., " ", 5))
    assert not is_right([1, 2, 2], [1, 1, 2], any_order="x")


def test_parallel_calls_are_matched_in_the_best_way():
    expected = [weather({"$any_of": ["Oslo", "Rome", "Bern"]}), weather({"$any_of": ["Oslo", "Rome"]}), OSLO]
    for calls in itertools.permutations([OSLO, ROME, weather("Bern")]):
        assert score(expected, calls).primary == 1


def judged_prompt(scorer, attempt):
    asked = []
    opened = open_scorer(plan_scorer(scorer, ""))
    opened.consult(lambda queries: [asked.append(query) or Judgment(key="", verdict="A") for query in queries])
    assert opened.takes(attempt)
    assert opened.score(attempt).primary == 1
    return asked[0].messages[0]["content"]


def test_a_judge_sees_the_tools_the_calls_and_all_that_are_expected():
    prompt = judged_prompt("judge", attempt([OSLO, ROME], [weather("OSL")]))
    assert json.dumps(WEATHER) in prompt
    assert '[call] get_weather({"city": "Oslo"})\n[call] get_weather({"city": "Rome"})' in prompt
    assert '[call] get_weather({"city": "OSL"})' in prompt


def test_a_judge_sees_the_whole_of_an_episode_that_ends_without_words():
    messages = [
        user("Weather?"),
        {"role": "assistant", "content": "", "tool_calls": [{"id": "a", **OSLO}]},
        {"role": "tool", "content": "Down", "tool_call_id": "a", "name": "get_weather", "is_error": True},
    ]
    prompt = judged_prompt({"judge": {"rubric": "It asks."}}, attempt(None, episode=EpisodeResult(messages=messages)))
    assert (
        '[user]\nWeather?\n\n[assistant]\n[call] get_weather({"city": "Oslo"})\n\n[error of get_weather]\nDown'
        in prompt
    )


def test_a_users_function_gets_an_episodes_messages(project):
    check = "[call] = reply.messages[1]['tool_calls']; return call['name'] == call['function']['name'] == 'get_weather'"
    path = project.write("own.py", f"def score(response, reference, row, reply):\n    {check}\n")
    scorer = open_scorer(plan_scorer(f"{path}:score", ""))
    messages = [user("Weather?"), {"role": "assistant", "content": "", "tool_calls": [{"id": "a", **OSLO}]}]
    played = attempt(None, episode=EpisodeResult(messages=messages))
    assert scorer.takes(played)
    assert scorer.score(played).primary == 1


def recorded(project, name, *lines):
    path = project.jsonl(f"{name}.jsonl", [{"dataset": "calls", "index": i, **line} for i, line in enumerate(lines)])
    return {"name": name, "backend": "recorded", "model": path.name}


def dataset(project, *rows, **keys):
    return {"name": "calls", "path": project.jsonl("calls.jsonl", rows).name, **keys}


def test_recorded_calls_are_totalled_and_gated_by_each_metric(project):
    rows = [*(row(f"Oslo {number}?", OSLO) for number in range(6)), row("Hi"), row("Hi", tools=[CLOCK]), row("Bye")]
    right_calls = [
        {"tool_calls": [OSLO]},
        {"tool_calls": [{"id": "a", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}]},
        {"response": f"<think>Easy.</think><tool_call>{json.dumps(OSLO)}</tool_call>"},
        {"response": '{"name": "get_weather", "parameters": {"city": "Oslo"}}'},
    ]
    good = recorded(project, "good", *right_calls, *right_calls[:2], {"tool_calls": []}, *[{"response": "Hi."}] * 2)
    wrong_calls = [{"tool_calls": [ROME]}, {"tool_calls": [OSLO | {"arguments": "{"}]}]
    bad = recorded(project, "bad", *right_calls, *wrong_calls, {"response": ""}, right_calls[3], {"response": "Hi."})
    gates = [
        {"model": "bad", "metric": "right_tool", "baseline": "good", "max_drop": 1},
        {"model": "bad", "metric": "no_call", "baseline": "good", "max_drop": 1},
        {"model": "good", "metric": "no_call", "min_score": 99},
    ]
    result = project.run(models=[good, bad], datasets=[dataset(project, *rows)], gates=gates)
    scores = {(row["model"], row["metric"]): round(row["score"]) for row in result.summary["rows"]}
    metrics = ["accuracy", "right_tool", "valid_arguments", "right_values", "no_call"]
    assert [scores["good", metric] for metric in metrics] == [100] * 5
    assert [scores["bad", metric] for metric in metrics] == [56, 100, 83, 67, 33]
    assert "more than once" not in result.out + result.err
    assert "pass  good on calls: no_call 100 is at least 99" in result.out
    assert "fail  bad on calls: its no_call is 66.67 worse" in result.out
    assert "right_tool 100.00 against 100.00 for good" in result.out


def test_a_metric_on_which_no_sample_bears_has_no_score_and_passes_no_gate(project):
    model = recorded(project, "m", {"tool_calls": [OSLO]})
    gates = [{"model": "m", "metric": "no_call", "min_score": 0}]
    result = project.run(models=[model], datasets=[dataset(project, row("Oslo?", OSLO))], gates=gates)
    assert "no_call" not in [row["metric"] for row in result.summary["rows"]]
    assert "Gate: fail" in result.out


def test_a_call_is_no_answer_to_other_scorers_but_a_users_function_can_read_it(project):
    model = recorded(project, "m", {"response": "5", "tool_calls": [OSLO]}, {"response": "5"})
    rows = [{"question": question, "tools": offered(WEATHER), "answer": 5} for question in ("2 + 3?", "1 + 4?")]
    project.run(models=[model], datasets=[dataset(project, *rows)])
    assert [sample["status"] for sample in project.samples()] == ["unanswered", "correct"]
    project.write("own.py", f"def score(response, reference, row, reply):\n    return reply.tool_calls == [{OSLO}]\n")
    project.run(models=[model], datasets=[dataset(project, *rows, scorer="own.py:score")])
    assert [sample["status"] for sample in project.samples()] == ["correct", "wrong"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [({}, "'response' is missing"), ({"tool_calls": [{"get_weather": "{}"}]}, "is no call. Write it as")],
)
def test_a_bad_recorded_line_is_named(project, line, problem):
    result = project.run(models=[recorded(project, "m", line)], datasets=[dataset(project, row("Oslo?", OSLO))])
    assert "m.jsonl, line 1" in result.err
    assert problem in result.err


def test_a_server_gets_the_tools_and_the_history_but_not_the_expected_call(project):
    history = [user("Oslo?"), {"role": "assistant", "tool_calls": [OSLO]}, {"role": "tool", "content": "Cold " * 3000}]
    messages = [*history, user("And Rome?"), {"role": "assistant", "tool_calls": [ROME]}]
    with ToolServer(lambda body: call("get_weather", city="Rome", unit="C")) as server:
        rows = [{"messages": messages, "tools": offered(WEATHER, CLOCK)}]
        result = project.run(models=[server.model()], datasets=[dataset(project, *rows)])
    assert result.row(metric="accuracy")["score"] == 100
    [body] = server.bodies
    assert body["tools"] == offered(WEATHER, CLOCK)
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "tool", "user"]
    assert json.loads(body["messages"][1]["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}
