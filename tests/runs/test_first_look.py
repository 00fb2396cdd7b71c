"""A dataset whose first replies show a broken set-up stops with the cause. A bad model gets its bad score."""

import pytest

from tests.support.servers import Response, completion, error
from tests.support.thinkers import long_answer, number_in, question_of, solve_sum, thinker

BROKEN = {
    "the user's limit": (thinker(), {"generation": {"max_tokens": 64}}, "your max_tokens of 64"),
    "no room": (thinker(), {"reasoning": False}, "Remove reasoning: false"),
    "the default limit": (thinker(thoughts=0, answer=long_answer), {}, "default limit of 512 tokens"),
    "empty": (lambda call: completion(""), {}, "They are empty"),
    "another model's parser": (lambda call: completion(None, reasoning_content="It is 7."), {}, "reasoning parser"),
    "a stop": (lambda call: completion("\nIt is 7."), {"generation": {"stop": "\n"}}, "The stop text '\\n'"),
    "undecoded": (lambda call: completion("ĠIĠdoĠnotĠknow"), {}, "the server's tokenizer"),
    "no parser": (
        lambda call: completion("thought\nIs it 4? No.It is 5."),
        {},
        "Turn on the server's reasoning parser",
    ),
    "a tool call": (lambda call: completion('[TOOL_CALLS]add{"a": 1}'), {}, "the dataset offers no tools"),
    "a call without a parser": (
        lambda call: completion('<tool_call>{"name": "add"}</tool_call>'),
        {"options": {"extra_body": {"tools": [{"type": "function", "function": {"name": "add"}}]}}},
        "the dataset offers no tools",
    ),
    "a limit in the body": (thinker(), {"options": {"extra_body": {"max_tokens": 64}}}, "your max_tokens of 64"),
    "refused": (lambda call: error(400, "Roles must alternate."), {}, "Roles must alternate."),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_set_up_stops_the_dataset_with_its_cause(project, scripted, case):
    respond, keys, cause = BROKEN[case]
    server = scripted(respond)
    gates = [{"model": "api", "min_score": 0}]
    result = project.run(models=[server.model(concurrency=8, **keys)], datasets=[project.sums(200)], gates=gates)
    assert result.status == 1
    assert result.row()["score"] is None
    assert "sums was stopped" in result.err
    assert cause in result.err
    assert len(server.calls) <= 24


def test_a_window_that_is_too_small_to_reason_in_stops_the_dataset(project, scripted):
    server = scripted(thinker(window=2048))
    result = project.run(models=[server.model(concurrency=8)], datasets=[project.sums(200)])
    assert result.status == 1
    assert "the server's context window" in result.err
    assert len({question_of(call) for call in server.calls}) <= 24


def test_a_judge_that_never_gets_past_its_reasoning_is_stopped(project, scripted):
    judge = scripted(thinker(answer=lambda question: "Grade: A"))
    result = project.run(
        models=[project.recorded(map(str, range(100)))],
        datasets=[project.sums(100, name="quiz", scorer="judge")],
        judge=judge.model("judge", concurrency=8, generation={"max_tokens": 64}),
    )
    assert result.status == 1
    assert "cut off while it reasoned" in result.err
    assert len(judge.calls) <= 24


def test_the_other_datasets_of_the_shard_go_on(project, scripted):
    server = scripted(thinker(thoughts=100))
    datasets = [project.sums(100, name="tight", generation={"max_tokens": 64}), project.sums(30)]
    result = project.run(models=[server.model(concurrency=8)], datasets=datasets, sharding={"per_model": 1})
    assert (result.row(dataset="tight")["score"], result.row(dataset="sums")["score"]) == (None, 100)
    assert len(server.calls) <= 24 + 30


@pytest.mark.parametrize("shards", [1, 8])
def test_a_retry_asks_again_once_the_server_is_mended(project, scripted, shards):
    is_mended = False
    server = scripted(lambda call: completion(solve_sum(question_of(call)) if is_mended else ""))
    spec = {
        "models": [server.model(concurrency=8)],
        "datasets": [project.sums(160)],
        "sharding": {"per_dataset": shards},
    }
    assert project.run(**spec).status == 1
    assert len(server.calls) <= 24
    is_mended = True
    assert project.run("-r", **spec).row()["score"] == 100


def test_a_dataset_that_is_wholly_cached_is_judged_alike(project, scripted):
    server = scripted(thinker(thoughts=0, answer=long_answer))
    spec = {"models": [server.model()], "datasets": [project.sums(10)]}
    assert project.run(**spec).status == 1
    server.calls.clear()
    result = project.run(**spec)
    assert (result.status, len(server.calls)) == (1, 0)
    assert "default limit" in result.err


def loop_without_end(call):
    limit = call.body["max_tokens"]
    body = completion("and so on " * 50, "length").body
    return Response(body | {"usage": {"prompt_tokens": 10, "completion_tokens": limit}})


MERELY_BAD = {
    "wrong": lambda call: completion("The answer is -1."),
    "no answer": lambda call: completion("I like trains."),
    "refusing": lambda call: completion(None, refusal="No."),
    "endless": loop_without_end,
}


def test_a_loop_is_tried_with_little_room(project, scripted):
    server = scripted(loop_without_end)
    model = server.model(prices={"input": 0, "output": 1})
    assert project.run(models=[model], datasets=[project.sums(40)], max_cost=0.04).row()["score"] == 0


@pytest.mark.parametrize("case", MERELY_BAD)
def test_a_model_that_is_merely_bad_gets_its_bad_score(project, scripted, case):
    server = scripted(MERELY_BAD[case])
    result = project.run(models=[server.model()], datasets=[project.sums(40)])
    assert (result.row()["score"], result.row()["failed"]) == (0, 0)
    assert len(server.calls) <= 40 + 3


def test_a_bad_start_does_not_stop_a_dataset_and_is_paid_for_once(project, scripted):
    def respond(call):
        question = question_of(call)
        return completion("" if number_in(question) < 30 else solve_sum(question))

    server = scripted(respond)
    spec = {"models": [server.model(concurrency=4)], "datasets": [project.sums(100)]}
    for _ in range(2):
        assert project.run(**spec).row()["score"] == 70
        assert len(server.calls) == 100


def test_a_shard_ends_when_another_model_answers_and_caches_nothing_of_it(project, scripted):
    served = ["step-100"] * 10 + ["step-200"] * 100

    def respond(call):
        return Response(completion(solve_sum(question_of(call))).body | {"model": served[len(server.calls) - 1]})

    server = scripted(respond)
    spec = {"models": [server.model(concurrency=1)], "datasets": [project.sums(40)]}
    result = project.run(**spec)
    assert (result.status, len(server.calls)) == (1, 11)
    assert "'step-100' and now as 'step-200'" in result.err

    served[:] = ["step-100"] * 100
    assert project.run(**spec).row()["score"] == 100
    assert {sample["served_model"] for sample in project.samples()} == {"step-100"}
