"""A model that reasons gets room for that with no setting, and one that does not keeps its requests."""

import time

import pytest

from airflow_compass.hooks import OpenAIHook
from tests.support.servers import Response, completion, error
from tests.support.thinkers import STYLES, limit_of, long_answer, number_in, question_of, solve_sum, thinker

LIMIT, WITH_ROOM = 512, 512 + 32_768


def results(project):
    return [(sample["status"], sample["response"], sample["cut_off"]) for sample in project.samples()]


@pytest.mark.parametrize("style", STYLES)
def test_a_served_model_that_thinks_gets_full_marks_and_wastes_few_requests(project, scripted, style):
    server = scripted(thinker(style))
    spec = {"models": [server.model(concurrency=8)], "datasets": [project.sums(60)]}
    result = project.run(**spec)
    assert (result.status, result.row()["score"], result.row()["caveats"]) == (0, 100, [])
    assert len(server.calls) <= 60 + 24

    server.calls.clear()
    assert project.run(**spec).row()["score"] == 100
    assert not server.calls


@pytest.mark.parametrize("style", ["field", "closing tag"])
def test_later_shards_need_not_find_it_out_again(project, scripted, style):
    server = scripted(thinker(style, thoughts=700))
    result = project.run(models=[server.model(concurrency=8)], datasets=[project.sums(80)], sharding={"per_dataset": 5})
    assert result.row()["score"] == 100
    assert len(server.calls) <= 80 + 24


@pytest.mark.parametrize("style", STYLES)
def test_a_single_sample_gets_room_too(project, scripted, style):
    server = scripted(thinker(style, thoughts=700))
    assert project.run(models=[server.model()], datasets=[project.sums(1)]).row()["score"] == 100


def test_reasoning_that_was_cut_off_earlier_is_asked_again_once_a_reply_shows_the_closing_tag(project, scripted):
    server = scripted(thinker("closing tag", thoughts=lambda question: 700 if number_in(question) < 3 else 30))
    assert project.run(models=[server.model(concurrency=1)], datasets=[project.sums(6)]).row()["score"] == 100
    assert [limit_of(call) for call in server.calls] == [LIMIT] * 6 + [WITH_ROOM] * 3


def test_a_model_that_does_not_reason_keeps_its_requests(project, scripted):
    def answer(question):
        return long_answer(question) if number_in(question) % 3 == 0 else solve_sum(question)

    server = scripted(thinker(thoughts=0, answer=answer))
    result = project.run(models=[server.model(concurrency=1)], datasets=[project.sums(30)])
    assert (result.status, result.row()["cut_off"]) == (0, 10)
    assert [limit_of(call) for call in server.calls] == [LIMIT] * 30


def test_no_result_depends_on_which_samples_came_before(project, scripted):
    # A hybrid model: it reasons on some questions, and answers others at once or at too great a length.
    def respond(call):
        kind = number_in(question_of(call)) % 3
        answer = long_answer if kind == 2 else solve_sum
        return thinker("tags", thoughts=700 if kind == 0 else 0, answer=answer)(call)

    server = scripted(respond)
    dataset = project.sums(6, generation={"temperature": 0.7})
    project.run(models=[server.model(concurrency=1)], datasets=[dataset])
    in_order = results(project)
    assert [status for status, _, _ in in_order] == ["correct", "correct", "unanswered"] * 2
    project.run(models=[server.model(concurrency=6, revision="2")], datasets=[dataset])
    assert results(project) == in_order
    seeds = {(question_of(call), call.body["seed"]) for call in server.calls}
    assert len(seeds) == 6


@pytest.mark.parametrize(
    "keys",
    [{"generation": {"max_tokens": LIMIT}}, {"reasoning": False}, {"options": {"extra_body": {"max_tokens": LIMIT}}}],
    ids=str,
)
@pytest.mark.parametrize("style", ["field", "closing tag"])
def test_a_limit_that_the_user_set_is_never_raised(project, scripted, keys, style):
    server = scripted(thinker(style, thoughts=lambda question: 700 if number_in(question) else 30))
    result = project.run(models=[server.model(**keys)], datasets=[project.sums(3)])
    assert [limit_of(call) for call in server.calls] == [LIMIT] * 3
    assert [caveat["kind"] for caveat in result.row()["caveats"]] == ["cut_off"]
    # The wrong answer inside the reasoning is not read either.
    assert [sample["status"] for sample in project.samples()] == ["correct", "unanswered", "unanswered"]


@pytest.mark.parametrize("first_flags", [[], ["--mode", "infer"]], ids=["finished", "unfinished"])
def test_removing_a_limit_that_equals_the_default_gives_room_to_a_reused_run(project, scripted, first_flags):
    server = scripted(thinker(thoughts=700))
    datasets = [project.sums(2)]
    limited = server.model(generation={"max_tokens": LIMIT})
    project.run(*first_flags, models=[limited], datasets=datasets)
    assert project.run("-r", models=[server.model()], datasets=datasets).row()["score"] == 100
    assert project.run("-r", models=[limited], datasets=datasets).row()["score"] == 0
    assert len(server.calls) == 4


@pytest.mark.parametrize(
    "keys", [{"reasoning": True}, {"options": {"extra_body": {"thinking": {"budget_tokens": 4000}}}}], ids=str
)
def test_a_model_that_is_known_to_reason_has_room_from_the_start(project, scripted, keys):
    server = scripted(thinker(thoughts=0, answer=long_answer))
    assert project.run(models=[server.model(**keys)], datasets=[project.sums(3)]).row()["score"] == 100
    assert [limit_of(call) for call in server.calls] == [WITH_ROOM] * 3


def test_naming_the_markers_later_costs_no_inference(project, scripted):
    server = scripted(lambda call: completion("~~Not Cusco.\nNo.~~~Lima"))
    rows = project.jsonl("capitals.jsonl", [{"question": "The capital of Peru?", "answer": "Lima"}])
    datasets = [{"name": "capitals", "path": rows.name, "scorer": "exact", "generation": {"stop": "\n"}}]
    assert project.run(models=[server.model()], datasets=datasets).row()["score"] == 0
    marked = server.model(reasoning={"start": "~~", "end": "~~~"})
    assert project.run(models=[marked], datasets=datasets).row()["score"] == 100
    assert len(server.calls) == 1
    [sample] = project.samples()
    assert (sample["reasoning"], sample["raw"], sample["finish_reason"]) == (
        "Not Cusco.\nNo.",
        "~~Not Cusco.\nNo.~~~Lima",
        "stop",
    )


@pytest.mark.parametrize("style", STYLES)
def test_no_stop_counts_inside_the_reasoning_or_right_after_it(project, scripted, style):
    server = scripted(thinker(style, thoughts=700))
    dataset = project.sums(2, generation={"stop": "\n\n"})
    assert project.run(models=[server.model()], datasets=[dataset]).row()["score"] == 100


def test_the_blank_lines_of_empty_reasoning_are_no_stop(project, scripted):
    server = scripted(lambda call: completion("\n\n" + solve_sum(question_of(call)), reasoning_content="\n\n"))
    dataset = project.sums(2, generation={"stop": "\n"})
    assert project.run(models=[server.model()], datasets=[dataset]).row()["score"] == 100


def test_a_marker_without_a_start_loses_no_answer_where_the_server_splits_the_reply(project, scripted):
    model = scripted(thinker(thoughts=30)).model(reasoning={"end": "</think>"})
    for _ in range(2):
        assert project.run(models=[model], datasets=[project.sums(2)]).row()["score"] == 100


def test_each_turn_of_a_conversation_gets_room(project, scripted):
    server = scripted(thinker("closing tag", thoughts=700))
    rows = project.jsonl("talks.jsonl", [{"messages": ["What is 1 + 2?", "What is 3 + 4?"], "answer": ["3", "7"]}])
    dataset = {"name": "talks", "path": rows.name, "messages": "messages", "scorer": "number"}
    assert project.run(models=[server.model()], datasets=[dataset]).row()["score"] == 100


REFUSALS = [
    None,
    "This model's maximum context length is {window} tokens. However, you requested {limit} output tokens and your "
    "prompt contains at least 1 input tokens.",
    "This model's maximum context length is {window} tokens. You requested more ({prompt} in the messages, {limit} in "
    "the completion).",
    "max_tokens={limit} cannot be greater than max_model_len=max_total_tokens={window}.",
    "input length and `max_tokens` exceed context limit: {prompt} + {limit} > {window}",
    "Invalid max_tokens value, the valid range of max_tokens is [1, 3,900]",
    "Request too large on tokens per minute (TPM): Limit {window}, Requested 99999.",
    "max_tokens is too large: {limit}. This model supports at most 3900 completion tokens.",
]


@pytest.mark.parametrize("refusal", REFUSALS, ids=lambda text: str(text)[:40])
def test_the_room_is_fitted_to_the_servers_window(project, scripted, refusal):
    server = scripted(thinker(window=4096, refusal=refusal))
    assert project.run(models=[server.model(concurrency=8)], datasets=[project.sums(40)]).row()["score"] == 100
    assert len(server.calls) <= 40 + 24


@pytest.mark.parametrize("window", [4096, 6000])
def test_the_window_is_guessed_where_a_refusal_names_no_number(project, scripted, window):
    server = scripted(thinker(window=window, refusal="The request is too long."))
    assert project.run(models=[server.model(concurrency=2)], datasets=[project.sums(40)]).row()["score"] == 100
    assert len(server.calls) <= 40 + 24


def test_a_long_prompt_gets_all_that_is_left_of_the_window(project, scripted):
    server = scripted(thinker(thoughts=900, window=4096, refusal=REFUSALS[2]))
    rows = project.jsonl("long.jsonl", [{"question": "Some text. " * 1100 + "What is 1 + 2?", "answer": 3}])
    assert project.run(models=[server.model()], datasets=[{"name": "long", "path": rows.name}]).row()["score"] == 100


def test_one_samples_refusal_takes_no_room_from_the_others(project, scripted):
    def respond(call):
        return error(400, "Bad token at position 1234.") if number_in(question_of(call)) == 0 else thinker()(call)

    server = scripted(respond)
    project.run(models=[server.model(concurrency=1, reasoning=True)], datasets=[project.sums(3)], allow_failed=0.4)
    assert [sample["status"] for sample in project.samples()] == ["failed", "correct", "correct"]


def test_a_refusal_that_less_room_does_not_mend_fails_the_sample(project, scripted):
    server = scripted(lambda call: error(400, "No."))
    assert project.run(models=[server.model(reasoning=True)], datasets=[project.sums(1)]).status == 1
    limits = [limit_of(call) for call in server.calls]
    assert (limits[0], limits[-1], len(limits)) == (WITH_ROOM, LIMIT, 8)


def test_a_trial_is_made_smaller_too(project, scripted):
    server = scripted(thinker("closing tag", window=6000, refusal="Bad request."))
    assert project.run(models=[server.model()], datasets=[project.sums(10)]).row()["score"] == 100


@pytest.mark.parametrize(("max_cost", "status"), [(0.02, 0), (0.008, 1)])
def test_the_room_stays_within_max_cost_and_never_bends_a_reply(project, scripted, max_cost, status):
    # All the room would cost 0.033, and each of the four replies costs 0.003.
    server = scripted(thinker())
    model = server.model(prices={"input": 0, "output": 1})
    result = project.run(models=[model], datasets=[project.sums(4)], max_cost=max_cost)
    assert result.status == status
    assert sum(min(limit_of(call), 3004) for call in server.calls) / 1e6 <= max_cost
    assert {sample["status"] for sample in project.samples()} <= {"correct", "failed"}
    assert ("max_cost" in result.err) == bool(status)
    assert project.run(models=[model], datasets=[project.sums(4)], max_cost=1).row()["score"] == 100


@pytest.mark.parametrize("style", ["field", "closing tag"])
def test_a_judge_gets_room_too(project, scripted, style):
    judge = scripted(thinker(style, answer=lambda question: "Grade: A"))
    dataset = project.sums(3, name="quiz", scorer="judge")
    result = project.run(models=[project.recorded(["1", "2", "3"])], datasets=[dataset], judge=judge.model("judge"))
    assert result.row()["score"] == 100
    assert len(judge.calls) <= 6


@pytest.mark.slow
def test_a_hook_gives_room_too(scripted):
    server = scripted(thinker(thoughts=700))
    assert OpenAIHook().generate("What is 1 + 2?", model="fake", base_url=server.url) == "The answer is 3."


@pytest.mark.parametrize("per_dataset", [1, 2])
def test_one_direct_answer_takes_no_room_from_the_other_samples(project, scripted, per_dataset):
    server = scripted(thinker("closing tag", thoughts=lambda question: 700 if number_in(question) else 0))
    spec = {"datasets": [project.sums(32)], "sharding": {"per_dataset": per_dataset}}
    assert project.run(models=[server.model(concurrency=1)], **spec).row()["score"] == 100


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize("style", ["hidden and uncounted", "field once closed", "counted in the total"])
def test_an_answer_that_reasoning_left_too_few_tokens_for_gets_room(project, scripted, style, concurrency):
    server = scripted(thinker(style, thoughts=lambda question: (510, 300, 700)[number_in(question) % 3]))
    result = project.run(models=[server.model(concurrency=concurrency)], datasets=[project.sums(18)])
    assert result.row()["score"] == 100


def test_hidden_reasoning_from_a_server_that_counts_nothing_is_found_out_once(project, scripted):
    def respond(call):
        answer = thinker("hidden", answer=lambda question: "So. " * 200 + solve_sum(question))(call)
        return Response({"choices": answer.body["choices"]})

    server = scripted(respond)
    assert project.run(models=[server.model(concurrency=8)], datasets=[project.sums(40)]).row()["score"] == 100
    assert len(server.calls) <= 40 + 24


def test_unmarked_reasoning_that_starts_with_a_stop_gets_room(project, scripted):
    def respond(call):
        response = thinker("closing tag", thoughts=700)(call)
        message = response.body["choices"][0]["message"]
        message["content"] = "\n" + message["content"]
        return response

    dataset = project.sums(10, generation={"stop": "\n"})
    assert project.run(models=[scripted(respond).model()], datasets=[dataset]).row()["score"] == 100


def test_tags_that_the_prompt_asks_for_stay_in_the_answer(project, scripted):
    server = scripted(lambda call: completion("<reasoning>Easy.</reasoning> 4"))
    dataset = project.sums(1, prompt="Think in <reasoning> tags. {question}")
    project.run(models=[server.model()], datasets=[dataset])
    assert project.samples()[0]["response"] == "<reasoning>Easy.</reasoning> 4"


def test_a_dataset_can_set_the_answers_limit_and_keep_the_room(project, scripted):
    server = scripted(thinker(thoughts=100))
    assert project.run(models=[server.model()], datasets=[project.sums(1, answer_tokens=50)]).row()["score"] == 100
    assert [limit_of(call) for call in server.calls] == [50, 50 + 32_768]


def test_a_shard_waits_for_the_money_that_another_has_only_reserved(project, scripted):
    def respond(call):
        time.sleep(0.5)
        return thinker(thoughts=600)(call)

    # The room of four requests takes all of the budget, and all replies together cost 0.02.
    model = scripted(respond).model(prices={"input": 0, "output": 1}, reasoning=True)
    datasets = [project.sums(16, name="first"), project.sums(16, name="second")]
    result = project.run("--max-num-workers", 2, models=[model], datasets=datasets, max_cost=0.135)
    assert result.status == 0, result.err


def test_a_limit_in_extra_body_counts_against_max_cost(project, scripted):
    server = scripted(thinker())
    model = server.model(prices={"input": 0, "output": 1}, options={"extra_body": {"max_tokens": 20_000}})
    assert project.run(models=[model], datasets=[project.sums(16)], max_cost=0.03).status == 1
    assert len(server.calls) * 3004 / 1e6 <= 0.03
