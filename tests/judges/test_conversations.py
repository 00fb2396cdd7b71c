import json
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.project import wait_until
from tests.support.servers import completion


def user(text):
    return {"role": "user", "content": text}


def assistant(text=""):
    return {"role": "assistant", "content": text}


def talks(project, *rows, **keys):
    return {"name": "talk", "path": project.jsonl("talk.jsonl", rows).name, **keys}


def echo(messages):
    return messages[-1]["content"].upper()


def sent(server):
    return [call.body["messages"] for call in server.calls]


def test_raw_messages_reach_the_model_untouched_but_for_its_own_additions(project, chat):
    messages = [{"role": "system", "content": " Be {brief}. "}, user("Hi"), assistant("Hello"), user("{answer}?\n")]
    server, dataset = chat(echo), talks(project, {"question": messages, "answer": ["x"]})
    added = server.model(name="added", add={"system": "S", "before": "<", "after": ">"})
    result = project.run(models=[server.model(), added], datasets=[dataset])
    assert sent(server) == [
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
        models=[server.model()], datasets=[talks(project, {"question": question, "answer": ["A", "no"]})]
    )
    assert sent(server) == [[user("a")], [user("a"), assistant("A"), user("b")]]
    scores = {row["metric"]: row["score"] for row in result.summary["rows"]}
    assert scores == {"accuracy": 50, "turn_1_accuracy": 100, "turn_2_accuracy": 0}
    [line] = project.samples()
    assert ([(turn["response"], turn["score"]) for turn in line["turns"]], line["prompt_tokens"]) == (
        [("A", 1), ("B", 0)],
        20,
    )


def test_a_turn_is_scored_over_the_conversations_that_have_it(project, chat):
    rows = [
        {"turns": ["a"], "answer": ["A"]},
        {"turns": ["b", "silence"], "answer": ["B", "x"]},
        {"turns": ["c", "d", "e"], "answer": ["E"]},
    ]
    server = chat(lambda messages: "" if echo(messages) == "SILENCE" else echo(messages))
    result = project.run(models=[server.model()], datasets=[talks(project, *rows, messages="turns")])
    assert [row["score"] for row in result.summary["rows"]] == pytest.approx([250 / 3, 100, 0, 100])


def test_answers_that_fit_no_turn_are_refused(project, chat):
    dataset = talks(project, {"question": [user("a"), user("b"), user("c")], "answer": ["A", "B"]})
    result = project.run(models=[chat(echo).model()], datasets=[dataset])
    assert (result.status, "line 1: 3 turns have 2 answers" in result.err) == (2, True)


def test_a_slow_conversation_holds_up_no_other(project, chat):
    other_is_done = threading.Event()

    def say(messages):
        if echo(messages) == "C":
            other_is_done.set()
        return echo(messages) if echo(messages) != "SLOW" or other_is_done.wait(20) else "timed out"

    rows = [{"turns": turns, "answer": [own.upper() for own in turns]} for turns in (["slow", "x"], ["a", "b", "c"])]
    assert (
        project.run(models=[chat(say).model()], datasets=[talks(project, *rows, messages="turns")]).row()["score"]
        == 100
    )


def test_a_run_killed_in_turn_two_repeats_no_finished_turn(project, scripted):
    hanging = {3}
    server = scripted(lambda call: None if len(own := call.body["messages"]) in hanging else completion(echo(own)))
    rows = [{"turns": [f"{letter}{at}" for letter in "abc"], "answer": [f"C{at}"]} for at in range(6)]
    spec = project.spec(models=[server.model()], datasets=[talks(project, *rows, messages="turns")])
    with subprocess.Popen([sys.executable, "-m", "airflow_compass", "run", spec]) as process:
        wait_until(lambda: len(server.calls) == 12)
        process.send_signal(signal.SIGKILL)
    hanging.clear()
    assert [
        line.split()[2:4] for line in project.compass("run", spec, "--dry-run").out.splitlines() if "talk" in line
    ] == [["18", "6"]]
    assert project.compass("run", spec).row()["score"] == 100
    assert sorted(map(len, sent(server)[12:])) == [3] * 6 + [5] * 6


def test_a_failed_turn_fails_its_conversation_and_is_where_the_retry_starts(project, chat, down):
    broken = {"B"}
    server = chat(lambda messages: down if echo(messages) in broken else echo(messages))
    dataset = talks(project, {"turns": list("abc"), "answer": list("ABC")}, messages="turns")
    spec = {"models": [server.model(retries=0)], "datasets": [dataset]}
    assert project.run(**spec).row()["failed"] == 1
    broken.clear()
    assert (project.run(**spec).row()["score"], list(map(len, sent(server)))) == (100, [1, 3, 3, 5])


@pytest.mark.parametrize("concurrency", [1, 8])
def test_conversations_that_begin_alike_share_those_turns_and_fail_apart(project, chat, down, concurrency):
    broken = {"X"}
    server = chat(lambda messages: down if echo(messages) in broken else echo(messages))
    rows = [{"turns": list(turns), "answer": list(turns.upper())} for turns in ("abc", "axc", "abc", "axc", "ab")]
    model = server.model(retries=0, concurrency=concurrency)
    spec = {"models": [model], "datasets": [talks(project, *rows, messages="turns")]}
    assert project.run(**spec).row()["score"] is None
    assert [line["index"] for line in project.samples("--status", "failed")] == [1, 3]
    assert sorted(map(len, sent(server))) == [1, 3, 3, 5]
    broken.clear()
    assert (project.run(**spec).row()["score"], list(map(len, sent(server)[4:]))) == (100, [3, 5])


def test_multi_if_checks_each_turn_against_its_own_instructions(project, chat, monkeypatch):
    from airflow_compass.datasets import Hub, Row

    names = ["change_case:english_capital", "punctuation:no_comma"]
    row = {"key": "1:en", "language": "English", "turn_3_prompt": None}
    for turn in (1, 2):
        row[f"turn_{turn}_prompt"] = json.dumps(user("the cat is sleeping on the table, and the dog is in the garden"))
        row[f"turn_{turn}_instruction_id_list"], row[f"turn_{turn}_kwargs"] = (
            json.dumps(names[:turn]),
            json.dumps(["{}"] * turn),
        )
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
    dataset = talks(
        project,
        {"turns": ["The capital of France is", "And that of Italy is"], "answer": ["Paris", "Rome"]},
        messages="turns",
    )
    assert project.run(models=[model], datasets=[dataset]).status == 0
    [line] = project.samples()
    assert line["prompt"].index(line["turns"][0]["response"].strip(), 10) < line["prompt"].index("Italy")
