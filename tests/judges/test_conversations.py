"""Raw messages, and conversations of several turns."""

import json
import signal
import subprocess
import sys
import threading

import pytest

from airflow_compass.datasets import Hub, Row
from tests.support.project import wait_until
from tests.support.servers import completion


def user(text):
    return {"role": "user", "content": text}


def assistant(text=""):
    return {"role": "assistant", "content": text}


def conversations(project, *rows, **keys):
    return {"name": "talk", "path": project.jsonl("talk.jsonl", rows).name, **keys}


def echo(messages):
    """Reply with the last message in capitals."""
    return messages[-1]["content"].upper()


def sent_messages(server):
    return [call.body["messages"] for call in server.calls]


def test_raw_messages_reach_the_model_untouched_but_for_its_own_additions(project, chat):
    messages = [{"role": "system", "content": " Be {brief}. "}, user("Hi"), assistant("Hello"), user("{answer}?\n")]
    server, dataset = chat(echo), conversations(project, {"question": messages, "answer": ["x"]})
    added = server.model(name="added", add={"system": "S", "before": "<", "after": ">"})
    result = project.run(models=[server.model(), added], datasets=[dataset])
    assert sent_messages(server) == [
        messages,
        [{"role": "system", "content": "S\n\n Be {brief}. "}, *messages[1:3], user("<{answer}?\n>")],
    ]
    assert result.row()["fingerprint"] != result.row(model="added")["fingerprint"]


@pytest.mark.parametrize(
    "question",
    [
        [user("a"), user("b")],
        [user("a"), assistant(), user("b"), assistant()],
        [user("a"), assistant("given"), user("b")],
    ],
)
def test_each_reply_joins_the_history_without_its_reasoning(project, chat, question):
    server = chat(lambda messages: f"<think>Hm.</think>{echo(messages)}")
    result = project.run(
        models=[server.model()], datasets=[conversations(project, {"question": question, "answer": ["A", "no"]})]
    )
    assert sent_messages(server) == [[user("a")], [user("a"), assistant("A"), user("b")]]
    scores = {row["metric"]: row["score"] for row in result.summary["rows"]}
    assert scores == {"accuracy": 50, "turn_1_accuracy": 100, "turn_2_accuracy": 0}
    [sample] = project.samples()
    assert [(turn["response"], turn["score"]) for turn in sample["turns"]] == [("A", 1), ("B", 0)]
    assert sample["prompt_tokens"] == 20


def test_a_turn_is_scored_over_the_conversations_that_have_it(project, chat):
    rows = [
        {"turns": ["a"], "answer": ["A"]},
        {"turns": ["b", "silence"], "answer": ["B", "x"]},
        {"turns": ["c", "d", "e"], "answer": ["E"]},
    ]
    server = chat(lambda messages: "" if echo(messages) == "SILENCE" else echo(messages))
    result = project.run(models=[server.model()], datasets=[conversations(project, *rows, messages="turns")])
    assert [row["score"] for row in result.summary["rows"]] == pytest.approx([250 / 3, 100, 0, 100])


def test_answers_that_fit_no_turn_are_refused(project, chat):
    dataset = conversations(project, {"question": [user("a"), user("b"), user("c")], "answer": ["A", "B"]})
    result = project.run(models=[chat(echo).model()], datasets=[dataset])
    assert result.status == 2
    assert "line 1: 3 turns have 2 answers" in result.err


def test_a_slow_conversation_holds_up_no_other(project, chat):
    other_is_done = threading.Event()

    def respond(messages):
        if echo(messages) == "C":
            other_is_done.set()
        if echo(messages) == "SLOW" and not other_is_done.wait(20):
            return "timed out"
        return echo(messages)

    rows = [{"turns": ["slow", "x"], "answer": ["SLOW", "X"]}, {"turns": ["a", "b", "c"], "answer": ["A", "B", "C"]}]
    result = project.run(models=[chat(respond).model()], datasets=[conversations(project, *rows, messages="turns")])
    assert result.row()["score"] == 100


def test_a_run_killed_in_turn_two_repeats_no_finished_turn(project, scripted):
    hanging_lengths = {3}

    def respond(call):
        messages = call.body["messages"]
        return None if len(messages) in hanging_lengths else completion(echo(messages))

    server = scripted(respond)
    rows = [{"turns": [f"{letter}{index}" for letter in "abc"], "answer": [f"C{index}"]} for index in range(6)]
    spec = project.spec(models=[server.model()], datasets=[conversations(project, *rows, messages="turns")])
    with subprocess.Popen([sys.executable, "-m", "airflow_compass", "run", spec]) as process:
        wait_until(lambda: len(server.calls) == 12)
        process.send_signal(signal.SIGKILL)
    hanging_lengths.clear()
    forecast = project.compass("run", spec, "--dry-run").out
    assert [line.split()[2:4] for line in forecast.splitlines() if "talk" in line] == [["18", "6"]]
    assert project.compass("run", spec).row()["score"] == 100
    assert sorted(map(len, sent_messages(server)[12:])) == [3] * 6 + [5] * 6


def test_a_failed_turn_fails_its_conversation_and_is_where_the_retry_starts(project, chat, overloaded):
    broken = {"B"}
    server = chat(lambda messages: overloaded if echo(messages) in broken else echo(messages))
    dataset = conversations(project, {"turns": list("abc"), "answer": list("ABC")}, messages="turns")
    spec = {"models": [server.model(retries=0)], "datasets": [dataset]}
    assert project.run(**spec).row()["failed"] == 1
    broken.clear()
    assert (project.run(**spec).row()["score"], list(map(len, sent_messages(server)))) == (100, [1, 3, 3, 5])


@pytest.mark.parametrize("concurrency", [1, 8])
def test_conversations_that_begin_alike_share_those_turns_and_fail_apart(project, chat, overloaded, concurrency):
    broken = {"X"}
    server = chat(lambda messages: overloaded if echo(messages) in broken else echo(messages))
    rows = [{"turns": list(turns), "answer": list(turns.upper())} for turns in ("abc", "axc", "abc", "axc", "ab")]
    model = server.model(retries=0, concurrency=concurrency)
    spec = {"models": [model], "datasets": [conversations(project, *rows, messages="turns")]}
    assert project.run(**spec).row()["score"] is None
    assert [sample["index"] for sample in project.samples("--status", "failed")] == [1, 3]
    assert sorted(map(len, sent_messages(server))) == [1, 3, 3, 5]
    broken.clear()
    assert (project.run(**spec).row()["score"], list(map(len, sent_messages(server)[4:]))) == (100, [3, 5])


def test_multi_if_checks_each_turn_against_its_own_instructions(project, chat, monkeypatch):
    names = ["change_case:english_capital", "punctuation:no_comma"]
    row = {"key": "1:en", "language": "English", "turn_3_prompt": None}
    for turn in (1, 2):
        row[f"turn_{turn}_prompt"] = json.dumps(user("the cat is sleeping on the table, and the dog is in the garden"))
        row[f"turn_{turn}_instruction_id_list"] = json.dumps(names[:turn])
        row[f"turn_{turn}_kwargs"] = json.dumps(["{}"] * turn)
    monkeypatch.setattr(Hub, "rows", lambda *_: [Row(row, "hub", "line 1")])
    result = project.run(models=[chat(echo).model()], datasets=[{"name": "multi_if", "subsets": ["English"]}])
    expected = {"overall": 62.5, "turn_1_overall": 100, "turn_2_prompt_strict": 0, "turn_2_instruction_strict": 50}
    assert {metric: result.row(metric=metric)["score"] for metric in expected} == expected


@pytest.mark.slow
@pytest.mark.parametrize("chat_model", [True, False])
def test_a_local_model_is_shown_its_own_earlier_reply(project, smollm2, chat_model):
    model = {
        "name": "smol",
        "backend": "transformers",
        "model": smollm2,
        "chat": chat_model,
        "generation": {"max_tokens": 6},
    }
    dataset = conversations(
        project,
        {"turns": ["The capital of France is", "And that of Italy is"], "answer": ["Paris", "Rome"]},
        messages="turns",
    )
    assert project.run(models=[model], datasets=[dataset]).status == 0
    [sample] = project.samples()
    first_reply = sample["turns"][0]["response"].strip()
    assert sample["prompt"].index(first_reply, 10) < sample["prompt"].index("Italy")
