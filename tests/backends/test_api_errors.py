"""Each vendor's errors are taken for what they mean, and a server's refusal of one of our defaults is learned."""

import json

import pytest

from airflow_compass.backends import open_backend
from airflow_compass.backends.api.errors import ErrorKind, error_from_response
from airflow_compass.errors import ModelError
from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from tests.support.servers import Response, completion, error
from tests.support.vendors import KEY, VENDORS, ScriptedReply, ask, event_stream

pytestmark = pytest.mark.usefixtures("short_waits")

MEANINGS = {
    ErrorKind.FILTERED: [
        (400, "data_inspection_failed", "Input data may contain inappropriate content."),
        (400, "DataInspectionFailed", "Blocked."),
        (400, "1301", "系统检测到输入或生成内容可能包含不安全或敏感内容"),
        (400, "bio_policy", "This content was flagged."),
        (403, "cyber_policy", "This content was flagged."),
        (400, "invalid_request_error", "Content Exists Risk"),
        (400, "invalid_request_error", "Output blocked by content filtering policy"),
        (403, 403, 'The model requires moderation on OpenAI. Your input was flagged for "harassment".'),
    ],
    ErrorKind.REJECTED: [
        (429, "rate_limit_exceeded", "Request too large for m on tokens per min (TPM): Limit 30000, Requested 33300."),
        (413, "rate_limit_exceeded", "Request too large for model `m`. Upgrade in the billing settings."),
        (400, "context_length_exceeded", "This model's maximum context length is 8192 tokens."),
        (400, "unsupported_value", "max_tokens is too large: 33280. This model supports at most 16384."),
        (400, 400, "'max_tokens' or 'max_completion_tokens' is too large: 33280."),
        (400, "invalid_request_error", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        (400, "invalid_parameter_error", "Range of max_tokens should be [1, 8192]"),
        (400, "invalid_request_error", "max_tokens: 33280 > 8192, which is the maximum allowed for this model"),
        (500, 500, "the request exceeds the available context size, try increasing it"),
        (400, 400, "Invalid image. Input: At what temperature does water boil?"),
    ],
    ErrorKind.FATAL: [
        (400, "invalid_request_error", "You have reached your specified API usage limits."),
        (429, "enforced_spend_limit_reached", "No."),
        (429, "rate_limit_error", "This request would exceed your account's monthly spend limit."),
        (429, "project_spend_limit_exceeded", "No."),
        (429, "1113", "您的账户已欠费，请充值后重试"),
        (400, "Arrearage", "Access denied."),
        (402, 402, "This request requires more credits, or fewer max_tokens, which exceed your balance."),
    ],
    ErrorKind.THROTTLED: [
        (429, "rate_limit_exceeded", "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000."),
        (429, "rate_limit_error", "Reduce the prompt or max_tokens, so as not to exceed your rate limit."),
    ],
    ErrorKind.TRANSIENT: [(503, "content_filter", "The filter is not available.")],
}
NO_TEMPERATURE = "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) is."
NO_MAX_TOKENS = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."


@pytest.mark.parametrize(
    ("kind", "status", "code", "message"), [(kind, *row) for kind, rows in MEANINGS.items() for row in rows]
)
def test_an_error_is_taken_for_what_it_means(kind, status, code, message):
    body = json.dumps({"error": {"code": code, "message": message}})
    assert error_from_response(status, body, {}).kind is kind


def inside_a_200(name, stream, details):
    payload = {"type": "error", "error": details}
    if not stream:
        return Response(payload)
    if name == "responses":
        return event_stream([details | {"type": "error"}], named=True)
    return event_stream([payload], named=name == "anthropic")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", "library"])
def test_an_error_inside_a_200_has_its_own_meaning(vendor, name, stream):
    def ask_with(**details):
        server, model = vendor(name, lambda call: inside_a_200(name, stream, details), stream=stream)
        [reply] = ask(model)
        return reply, len(server.calls)

    reply, calls = ask_with(code=400, message=f"Too long for {KEY}")
    assert ("Too long for ***" in reply.error, calls) == (True, 1)
    reply, calls = ask_with(code="server_error", message="The worker died")
    assert ("The worker died" in reply.error, calls) == (True, 2)
    reply, calls = ask_with(code="data_inspection_failed", message="No")
    assert (reply.refused, reply.error, calls) == (True, None, 1)
    with pytest.raises(ModelError, match="credit is used up"):
        ask_with(code="insufficient_quota", message="No")


def test_a_failed_response_with_a_policy_code_is_unanswered(vendor):
    response = Response({"status": "failed", "output": [], "error": {"code": "bio_policy", "message": "Flagged."}})
    [reply] = ask(vendor("responses", lambda call: response)[1])
    assert (reply.refused, reply.error) == (True, None)


def as_a_reasoning_model(call):
    if "max_tokens" in call.body:
        return error(400, NO_MAX_TOKENS, code="unsupported_parameter", param="max_tokens")
    if "temperature" in json.dumps(call.body):
        return error(400, NO_TEMPERATURE, code="unsupported_value", param="temperature")
    return ScriptedReply("4")


@pytest.mark.parametrize("name", [name for name in VENDORS if name != "anthropic"])
def test_refused_defaults_are_learned_once_and_recorded(vendor, name):
    server, model = vendor(name, as_a_reasoning_model)
    replies = ask(model | {"concurrency": 1, "retries": 0}, ["One?", "Two?", "Three?"])
    refused = ["max_tokens", "temperature"] if name in ("chat", "gateway", "library") else ["temperature"]
    assert [(reply.text, reply.refused_fields) for reply in replies] == [("4", refused)] * 3
    assert len(server.calls) == 3 + len(refused)


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ("Unsupported parameter: 'temperature' is not supported with this model.", "temperature"),
        ("invalid temperature: only 1 is allowed for this model", "temperature"),
        ("`temperature` is deprecated for this model.", "temperature"),
        ("Invalid params: temperature must be in range (0, +inf)", "temperature"),
        ("UnsupportedParamsError: O-series models don't support temperature=0.0.", "temperature"),
        ("Unrecognized request argument supplied: max_completion_tokens", "max_completion_tokens"),
        ("Unsupported parameter: 'top_p' is not supported with this model.", None),
    ],
)
def test_a_refusal_names_its_field(message, field):
    assert error_from_response(400, json.dumps({"error": {"message": message}}), {}).refused_field == field


@pytest.mark.parametrize("model_name", ["gpt-5.1", "gpt-5.4", "o3-mini", "gpt-5.1-chat-latest"])
def test_every_name_is_sent_a_temperature_of_0(scripted, model_name):
    server = scripted(lambda call: completion("4"))
    [reply] = ask(server.model(model=model_name))
    assert (server.calls[0].body["temperature"], reply.refused_fields) == (0, None)


@pytest.mark.parametrize(
    ("model_keys", "dataset_keys"),
    [
        ({"generation": {"temperature": 0.7}}, {}),
        ({"options": {"extra_body": {"temperature": 0}}}, {}),
        ({}, {"generation": {"temperature": 0.7}}),
    ],
)
def test_a_temperature_to_sample_at_or_in_extra_body_is_never_dropped(project, vendor, model_keys, dataset_keys):
    server, model = vendor("chat", as_a_reasoning_model)
    result = project.run(models=[model | model_keys], datasets=[project.sums(1, **dataset_keys)])
    assert result.status == 1
    assert "remove temperature" in result.err
    assert all("temperature" in call.body for call in server.calls)


def test_a_field_that_the_user_chose_is_never_renamed(vendor):
    _, model = vendor("chat", as_a_reasoning_model, max_tokens_field="max_tokens")
    with pytest.raises(ModelError, match="remove max_tokens"):
        ask(model)


def test_the_summary_names_a_model_that_could_not_be_greedy(project, vendor):
    _, model = vendor("chat", as_a_reasoning_model)
    result = project.run(models=[model], datasets=[project.sums(2, generation={"temperature": 0})])
    assert result.status == 0
    assert any("refuses a temperature of 0" in notice for notice in result.summary["notices"])
    assert [sample["refused_fields"] for sample in project.samples()] == [["max_tokens", "temperature"]] * 2


def test_only_models_that_now_get_a_temperature_lose_their_cache():
    def ingredients(name, **options):
        spec = ModelSpec(name="m", backend="openai", model=name, options=options)
        return set(open_backend(spec, Access()).resolve().ingredients)

    for name in ("o3-mini", "gpt-5", "openai/gpt-5-mini-2025-08-07", "gpt-5.1-chat-latest"):
        assert ingredients(name) == ingredients("gpt-4o")
    for name in ("gpt-5.1", "gpt-5.4-mini", "lab/o1-distilled"):
        assert ingredients(name) > ingredients("gpt-4o")
    assert ingredients("gpt-5.1", extra_body={"temperature": None}) == ingredients("gpt-4o")
