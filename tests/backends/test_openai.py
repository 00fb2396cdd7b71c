"""The backend `openai`, and through it what all API backends do about errors, keys and model names."""

import re

import pytest

from tests.support.project import files_holding
from tests.support.servers import Response, completion, error

pytestmark = pytest.mark.usefixtures("short_waits")

KEY = "test-key-4f9a1c77"


def test_wrong_unanswered_and_cut_off_are_counted_apart_and_all_stay_in_the_denominator(project, scripted):
    replies = [
        completion("The answer is 4."),
        completion("The answer is 9."),
        completion(None, "length", reasoning_content="It may be 6"),
        completion(None, refusal="No."),
        completion("8", "content_filter"),
    ]

    def respond(call):
        sample_index = int(re.match(r"What is (\d)", call.body["messages"][0]["content"])[1])
        return replies[sample_index]

    server = scripted(respond)
    model = server.model(generation={"max_tokens": 64})
    row = project.run(models=[model], datasets=[project.sums(5, prompt="{question}")]).row()
    assert (row["score"], row["samples"], row["unanswered"], row["cut_off"], row["failed"]) == (20, 5, 3, 1, 0)
    assert len(server.calls) == 5
    assert project.samples()[2]["reasoning"] == "It may be 6"


def test_stops_never_cut_reasoning_short(project, scripted):
    def respond_up_to_a_stop(call):
        text = "<think>Question: hmm</think>4\nQuestion: is it 7"
        for stop in call.body.get("stop", ()):
            text = text.partition(stop)[0]
        return completion(text)

    model = scripted(respond_up_to_a_stop).model(generation={"stop": ["Question:"]})
    assert project.run(models=[model], datasets=[project.sums(1)]).row()["score"] == 100
    assert project.samples()[0]["response"] == "4\n"


def test_the_stored_prompt_is_the_one_that_was_sent(project, scripted):
    server = scripted(lambda call: completion("4"))
    model = server.model(generation={"max_tokens": 9, "temperature": 0.5}, options={"extra_body": {"min_p": 0.1}})
    project.run(models=[model], datasets=[project.sums(1, repeats=2)])
    first, second = (call.body for call in server.calls)
    assert first.pop("seed") != second.pop("seed")
    messages = project.samples()[0]["prompt"]
    assert first == {"model": "fake", "messages": messages, "max_tokens": 9, "temperature": 0.5, "min_p": 0.1}


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (error(401, "no"), "The key was refused"),
        (error(404, "The model `fake` does not exist"), "does not know this model"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "quota or credit is used up"),
        (error(400, "temperature", code="unsupported_value"), "refuses a setting"),
    ],
)
def test_a_fatal_error_ends_all_the_models_shards_at_once(project, scripted, response, cause):
    server = scripted(lambda call: response)
    result = project.run(models=[server.model(concurrency=2)], datasets=[project.sums(50), project.sums(50, "more")])
    assert result.status == 1
    assert result.err.count(cause) == 2
    assert len(server.calls) <= 2


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (error(500, "boom"), "HTTP 500"),
        (Response(b"{not json"), "could not be read"),
        (Response({"choices": []}), "could not be read"),
        (completion("4", "error"), "gave up"),
        (None, "No reply within 0.3 s"),
    ],
)
def test_attempts_are_bounded_and_a_failure_is_never_scored(project, scripted, response, cause):
    server = scripted(lambda call: response)
    result = project.run(models=[server.model(retries=2, options={"timeout": 0.3})], datasets=[project.sums(2)])
    assert (result.status, result.row()["score"], result.row()["failed"]) == (1, None, 2)
    assert cause in result.summary["incomplete_shards"][0]["problem"]
    assert len(server.calls) == 6


def test_a_rejected_request_is_not_repeated_and_stops_no_other(project, scripted):
    server = scripted(lambda call: error(400, "too long") if "POISON" in str(call.body) else completion("4"))
    assert project.run(models=[server.model()], datasets=[project.sums(5, marked=[2])]).row()["failed"] == 1
    assert len(server.calls) == 5


def test_endless_429s_end_the_shard(project, scripted):
    server = scripted(lambda call: error(429, "slow down"))
    result = project.run(models=[server.model(concurrency=4, retries=3)], datasets=[project.sums(200)])
    assert result.status == 1
    assert "refused even one request at a time" in result.err
    assert len(server.calls) < 20


def test_an_endpoint_that_is_down_ends_the_shard_before_every_sample_has_tried(project, scripted, monkeypatch):
    monkeypatch.setattr("airflow_compass.backends.api.dispatch.PATIENCE_SECONDS", 0.2)
    server = scripted(lambda call: error(503, "down"))
    result = project.run(models=[server.model(concurrency=2)], datasets=[project.sums(2000)])
    assert "has answered nothing" in result.err
    assert result.row()["failed"] == 2000
    assert len(server.calls) < 2000


def test_a_closed_port_is_named(project, fake_llm):
    server = fake_llm()
    server.stop()
    result = project.run(models=[server.model(retries=0)], datasets=[project.sums(1)])
    assert result.status == 1
    assert "The connection failed" in result.summary["incomplete_shards"][0]["problem"]


def test_a_key_that_the_server_echoes_is_neither_stored_nor_shown(project, scripted, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", f"{KEY}\n")
    server = scripted(lambda call: error(500, f"Sent: {call.headers['authorization']}"))
    result = project.run(models=[server.model(api_key_env="GATEWAY_KEY", retries=0)], datasets=[project.sums(2)])
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert "Sent: Bearer ***" in result.err
    assert KEY not in result.out + result.err
    assert not files_holding(KEY, project.folder)


def test_the_vendors_key_is_not_sent_to_another_server(project, scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server = scripted(lambda call: completion("4"))
    project.run(models=[server.model()], datasets=[project.sums(1)])
    assert KEY not in str(server.calls[0].headers)


def test_a_misspelt_model_name_fails_in_plan_at_no_cost(project, fake_llm):
    server = fake_llm()
    result = project.run(models=[server.model(model="fakke")], datasets=[project.sums()])
    assert result.status == 2
    assert "lists no model 'fakke'. Did you mean 'fake'?" in result.err
    assert server.stats["requests"] == 0


def test_an_unlisted_name_fails_in_plan_only_if_the_server_refuses_it(project, scripted, fake_llm):
    strict_server = scripted(lambda call: error(404, f"The model `{call.body['model']}` does not exist"))
    assert project.run(models=[strict_server.model(model="large")], datasets=[project.sums()]).status == 2

    lenient_server = fake_llm()
    result = project.run(models=[lenient_server.model(model="large")], datasets=[project.sums()])
    assert result.status == 0
    assert "lists no model 'large'" in result.err


def test_the_environments_proxy_is_used(project, scripted, monkeypatch):
    proxy = scripted(lambda call: completion("4"))
    server = scripted(lambda call: completion("9"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.root)
    assert project.run(models=[server.model()], datasets=[project.sums(1)]).row()["score"] == 100
    assert [call.path for call in proxy.calls] == [f"{server.url}/chat/completions"]
