"""The spec's `user`: planned, asked, cached and billed as a judge is."""

import pytest

from airflow_compass.runners.jobs import Job
from tests.client.test_episodes import planned
from tests.support.episodes import counting, task_of
from tests.support.servers import Response, completion, error
from tests.support.tool_server import ToolServer, call

PRICES = {"input": 1, "output": 1}


def obey(body):
    return call("add", amount=1) if body["messages"][-1]["role"] == "user" else "Added."


def ask_once_more(body):
    return "[END]" if "Once more" in str(body["messages"]) else f"Once more, says {body.get('seed')}."


@pytest.fixture
def agent():
    with ToolServer(obey) as server:
        yield server


@pytest.fixture
def user():
    with ToolServer(ask_once_more) as server:
        yield server


def talks(project, count=4, **keys):
    """Episodes of four steps, in which the user replies twice."""
    return counting(project, count, row=lambda task: {"user_instructions": f"You have task {task}."}, **keys)


def test_the_user_is_cached_and_billed_by_itself(project, agent, user):
    spec = {
        "models": [agent.model(prices=PRICES)],
        "user": user.model("user", prices=PRICES),
        "datasets": [talks(project)],
        "max_cost": 10,
    }
    first, again = project.run(**spec), project.run(**spec)
    assert (first.row()["score"], again.row()["score"], len(agent.calls), len(user.calls)) == (100, 100, 16, 8)
    assert {row["model"]: (row["replies"], row["cost"] > 0) for row in first.summary["usage"]} == {
        "api": (16, True),
        "user": (8, True),
    }
    assert {row["model"]: row["cached_replies"] for row in again.summary["usage"]} == {"api": 16, "user": 8}


def test_the_user_keeps_to_the_runs_budget(project, agent, user):
    result = project.run(
        models=[agent.model(prices=PRICES)],
        user=user.model("user", prices={"input": 1e6, "output": 1e6}),
        datasets=[talks(project)],
        max_cost=10,
    )
    assert (result.row()["score"], user.calls) == (None, [])
    assert "max_cost" in result.err


@pytest.mark.parametrize("change", [{"revision": "2"}, {"generation": {"temperature": 1}}], ids=str)
def test_another_user_is_another_protocol(project, agent, user, change):
    spec = {"models": [agent.model()], "datasets": [talks(project, 1)]}
    _, before = planned(project, user=user.model("user"), **spec)
    _, renamed = planned(project, user=user.model("customer", concurrency=3), **spec)
    _, after = planned(project, user=user.model("user", **change), **spec)
    assert before.shards[0].id == renamed.shards[0].id != after.shards[0].id
    assert before.datasets["counting"].questions != after.datasets["counting"].questions
    assert before.datasets["counting"].subsets[0].protocol != after.datasets["counting"].subsets[0].protocol


def test_a_job_gets_the_users_key_and_capacity_but_not_its_resources(project, agent, user):
    user_spec = user.model("user", resources={"cpus": 8})
    run, plan = planned(project, models=[agent.model()], user=user_spec, datasets=[talks(project, 1)])
    job = Job(stage="infer", run=str(run.location), shard=plan.shards[0].id, capacity={"user": {"concurrency": 3}})
    assert [(model.name, model.concurrency) for model in job.models()] == [("api", 16), ("user", 3)]
    assert job.called_model().name == "api"
    assert (plan.user.spec.generation.max_tokens, plan.user_reasoning_room) == (2048, 32_768)
    assert job.model_copy(update={"stage": "eval"}).models() == []


def test_repeats_of_a_greedy_model_need_a_user_that_samples(project, agent, user):
    spec = {"models": [agent.model()], "datasets": [talks(project, 1, repeats=3)]}
    assert "without a temperature" in project.run(user=user.model("user"), **spec).err
    assert project.run(user=user.model("user", generation={"temperature": 1}), **spec).row()["score"] == 100
    assert len({body["seed"] for body in user.bodies}) == 6


def test_a_recorded_user_replies_turn_by_turn(project, agent):
    texts = ["Once more.", "[END]"]
    lines = [{"dataset": "counting", "index": 0, "turn": turn, "response": text} for turn, text in enumerate(texts, 1)]
    recorded = {"backend": "recorded", "model": project.jsonl("user.jsonl", lines).name}
    assert project.run(models=[agent.model()], user=recorded, datasets=[talks(project, 1)]).row()["score"] == 100


BAD_REPLIES = {
    "gave an empty reply": completion(""),
    "was cut off": completion("Once", finish="length"),
    "refused to reply": completion(None, refusal="I cannot."),
    "gave no reply": error(400, "No."),
}


def test_a_users_bad_reply_fails_the_sample_and_is_asked_again(project, agent):
    bad_replies = dict(enumerate(BAD_REPLIES.values()))
    with ToolServer(lambda body: bad_replies.get(task_of(body)) or ask_once_more(body)) as user:
        spec = {"models": [agent.model()], "user": user.model("user"), "datasets": [talks(project, 5)]}
        assert project.run(**spec).row()["score"] is None
        *failed, sound = project.samples()
        assert sound["status"] == "correct"
        for problem, sample in zip(BAD_REPLIES, failed, strict=True):
            assert sample["error"].startswith(f"The simulated user {problem}")
        bad_replies.clear()
        assert project.run(**spec).row()["score"] == 100
    assert len(agent.calls) == 5 * 4


def test_a_user_that_fails_as_a_whole_ends_the_shard(project, agent):
    with ToolServer(lambda body: error(401, "Bad key.")) as user:
        dataset = talks(project, 50, max_episodes=2)
        result = project.run(models=[agent.model()], user=user.model("user"), datasets=[dataset], allow_failed=0.99)
    assert (result.status, result.row()["score"]) == (1, None)
    assert "Bad key." in result.err
    assert len(agent.calls) <= 8


LOCAL = {"backend": "transformers", "model": "org/small"}
REFUSED = {
    "needs a simulated user, but the spec names none": {},
    "vllm serve org/small": {"user": LOCAL, "models": [{"name": "local", **LOCAL}]},
    "Give the user a name of its own": {"user": {"name": "api", **LOCAL}},
    "user.optional": {"user": {"optional": True, **LOCAL}},
}


@pytest.mark.parametrize("message", REFUSED)
def test_plan_refuses_a_user_that_cannot_play(project, agent, message):
    result = project.run(**{"models": [agent.model()], "datasets": [talks(project, 1)]} | REFUSED[message])
    assert message in result.err
    assert agent.calls == []


def test_a_user_whose_name_stands_for_two_models_gives_no_score(project, agent):
    served = ["simulator-2025"]

    def ask_as_served(body):
        message = {"role": "assistant", "content": ask_once_more(body)}
        return Response({"model": served[0], "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    with ToolServer(ask_as_served) as user:
        spec = {"models": [agent.model()], "user": user.model("user"), "sharding": {"max_samples": 2}}
        assert project.run(**spec, datasets=[talks(project, 2)]).status == 0
        served[0] = "simulator-2026"
        result = project.run(**spec, datasets=[talks(project, 4)])
    assert (result.status, result.row()["score"]) == (1, None)
    assert "The user's replies come from more than one served model" in result.err


def test_a_scorer_that_would_read_only_the_goodbye_is_refused(project, agent, user):
    dataset = counting(project, 2, row=lambda task: {"user_instructions": "Ask.", "answer": "Paris"}, scorer="exact")
    result = project.run(models=[agent.model()], user=user.model("user"), datasets=[dataset])
    assert (result.status, len(agent.calls)) == (2, 0)
    assert "the last reply is only a goodbye" in result.err


def test_a_user_that_no_row_asks_for_is_refused(project, agent, user):
    dataset = counting(project, 2, row=lambda task: {"persona": "You are in a hurry."})
    result = project.run(models=[agent.model()], user=user.model("user"), datasets=[dataset])
    assert (result.status, len(agent.calls)) == (2, 0)
    assert "user_instructions: persona" in result.err


def test_the_user_opens_after_a_lone_system_message(project, agent, user):
    policy = {"role": "system", "content": "Be brief."}
    dataset = counting(project, 1, row=lambda task: {"messages": [policy], "user_instructions": "Ask."})
    assert project.run(models=[agent.model()], user=user.model("user"), datasets=[dataset]).status == 0
    system, opening = agent.bodies[0]["messages"]
    assert (system, opening["content"][:9]) == (policy, "Once more")
