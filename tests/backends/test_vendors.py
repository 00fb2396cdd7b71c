"""Each API backend, through its real SDK, against a server that speaks its wire format."""

import base64
import json
import re

import pytest

from airflow_compass import hooks
from airflow_compass.backends import open_backend
from airflow_compass.spec import ModelSpec
from tests.support.project import files_holding, png
from tests.support.servers import Response, error
from tests.support.vendors import KEY, PROMPT_TOKENS, REPLY_TOKENS, VENDORS, ScriptedReply

pytestmark = pytest.mark.usefixtures("short_waits")

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "What is 0 + 4?"}


def answer_four(call):
    return ScriptedReply("4")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", VENDORS)
def test_finished_cut_off_refused_and_broken_replies_are_told_apart(project, vendor, name, stream):
    replies = [
        ScriptedReply("4", reasoning="Perhaps 9."),
        ScriptedReply(reasoning="It is 5", ending="length"),
        ScriptedReply(ending="refusal"),
        ScriptedReply("7", ending="broken"),
    ]

    def respond(call):
        sample_index = int(re.search(r"is (\d) \+", str(call.body))[1])
        return replies[sample_index]

    server, model = vendor(name, respond, stream=stream)
    project.run(models=[model | {"generation": {"max_tokens": 64}}], datasets=[project.sums(4)])
    right, cut_off, refused, broken = project.samples()
    assert (right["status"], right["response"], right["reasoning"]) == ("correct", "4", "Perhaps 9.")
    assert (right["prompt_tokens"], right["reply_tokens"]) == (PROMPT_TOKENS, REPLY_TOKENS)
    assert (cut_off["status"], cut_off["cut_off"], cut_off["reasoning"]) == ("unanswered", True, "It is 5")
    assert (refused["status"], refused["refused"]) == ("unanswered", True)
    assert broken["status"] == "failed"
    assert len(server.calls) == 5


@pytest.mark.parametrize(
    ("name", "path", "body"),
    [
        (
            "azure",
            "/openai/deployments/fake/chat/completions?api-version=2025-04-01",
            {"model": "fake", "messages": [SYSTEM, USER], "max_completion_tokens": 20, "temperature": 0},
        ),
        (
            "responses",
            "/v1/responses",
            {"model": "fake", "input": [SYSTEM, USER], "max_output_tokens": 20, "temperature": 0, "store": False},
        ),
        ("anthropic", "/v1/messages", {"model": "fake", "system": "Be brief.", "messages": [USER], "max_tokens": 20}),
        (
            "gemini",
            "/v1beta/models/fake:generateContent",
            {
                "contents": [{"role": "user", "parts": [{"text": USER["content"]}]}],
                "systemInstruction": {"role": "user", "parts": [{"text": "Be brief."}]},
                "generationConfig": {"maxOutputTokens": 20, "temperature": 0},
            },
        ),
        (
            "library",
            "/v1/chat/completions",
            {"model": "fake", "messages": [SYSTEM, USER], "max_tokens": 20, "temperature": 0},
        ),
    ],
)
def test_a_request_has_the_vendors_path_body_and_key(project, vendor, name, path, body):
    server, model = vendor(name, answer_four)
    sums = project.sums(1, prompt=[SYSTEM, {"role": "user", "content": "{question}"}])
    assert project.run(models=[model | {"generation": {"max_tokens": 20, "stop": ["x"]}}], datasets=[sums]).status == 0
    [call] = server.calls
    assert (call.path, call.body) == (path, body)
    assert KEY in str(call.headers)


@pytest.mark.parametrize(("status", "attempts"), [(500, 2), (429, 2), (401, 1), (404, 1), (400, 1)])
@pytest.mark.parametrize("name", VENDORS)
def test_only_transient_errors_are_retried_and_never_by_the_sdk(project, vendor, name, status, attempts):
    server, model = vendor(name, lambda call: error(status, f"Not with {KEY}", code=status))
    result = project.run(models=[model], datasets=[project.sums(1)])
    assert (result.status, len(server.calls)) == (1, attempts)
    assert f"HTTP {status}" in result.err
    assert KEY not in result.err
    assert not files_holding(KEY, project.folder)


@pytest.mark.parametrize("name", VENDORS)
def test_silence_and_malformed_json_fail_after_the_allowed_attempts(project, vendor, name):
    def respond(call):
        is_first_sample = "is 0" in str(call.body)
        return None if is_first_sample else Response(b"{not json")

    server, model = vendor(name, respond, timeout=1)
    assert project.run(models=[model], datasets=[project.sums(2)]).row()["failed"] == 2
    assert len(server.calls) == 4


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("azure", error(400, "The prompt was filtered.", code="content_filter")),
        ("gemini", Response({"promptFeedback": {"blockReason": "SAFETY"}})),
    ],
)
def test_a_filtered_prompt_is_unanswered_not_failed(project, vendor, name, response):
    _, model = vendor(name, lambda call: response)
    row = project.run(models=[model], datasets=[project.sums(1)]).row()
    assert (row["score"], row["unanswered"], row["failed"]) == (0, 1, 0)


def test_geminis_extra_body_joins_the_generation_config(project, vendor):
    thinking = {"thinkingConfig": {"thinkingBudget": 64}}
    server, model = vendor("gemini", answer_four, extra_body={"generationConfig": thinking})
    project.run(models=[model], datasets=[project.sums(1)])
    assert server.calls[0].body["generationConfig"] == {"maxOutputTokens": 512, "temperature": 0, **thinking}


@pytest.mark.parametrize("name", ["anthropic", "gemini", "responses"])
def test_a_misspelt_model_fails_in_plan(project, vendor, name):
    _, model = vendor(name, answer_four)
    result = project.run(models=[model | {"model": "fakke"}], datasets=[project.sums(1)])
    assert result.status == 2
    assert "Did you mean 'fake'?" in result.err


@pytest.mark.airflow
@pytest.mark.parametrize(
    ("name", "hook_name"), [("anthropic", "AnthropicHook"), ("gemini", "GeminiHook"), ("gateway", "LiteLLMHook")]
)
def test_each_hook_generates_and_tests_its_connection(vendor, monkeypatch, name, hook_name):
    server, model = vendor(name, lambda call: ScriptedReply("4", reasoning="Hmm."))
    hook_class = getattr(hooks, hook_name)
    connection = {"conn_type": hook_class.conn_type, "host": model["base_url"], "password": KEY}
    monkeypatch.setenv("AIRFLOW_CONN_LLM", json.dumps(connection))
    assert hook_class("llm").generate("2 + 2", model="fake") == "4"
    assert KEY in str(server.calls[0].headers)
    _, message = hook_class("llm").test_connection()
    assert message.endswith("lists: fake.")


@pytest.mark.airflow
def test_a_workload_identity_connection_of_the_official_provider_reaches_the_sdk(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("jwt")
    extra = {
        "auth_type": "workload_identity",
        "identity_provider_id": "idp",
        "service_account_id": "account",
        "workload_identity_provider": "kubernetes",
        "token_file_path": str(tmp_path / "token"),
    }
    monkeypatch.setenv("AIRFLOW_CONN_LLM", json.dumps({"conn_type": "openai", "extra": extra}))
    backend = open_backend(ModelSpec(name="m", backend="openai", model="m"), hooks.OpenAIHook("llm").access())
    identity = backend.connect().workload_identity
    assert (identity["service_account_id"], identity["provider"]["get_token"]()) == ("account", "jwt")


@pytest.mark.parametrize("name", VENDORS)
def test_images_turns_and_a_judges_schema_reach_the_vendor(project, vendor, name):
    verdict = ScriptedReply('{"reasoning": "Fine.", "verdict": "A"}')
    server, model = vendor(name, lambda call: verdict, structured_output=True)
    image = png("red")
    project.write("red.png", image)
    parts = [
        {"type": "text", "text": "Before"},
        {"type": "image", "image_url": "red.png"},
        {"type": "text", "text": "After"},
    ]
    turns = [{"role": "user", "content": parts}, {"role": "user", "content": "Sure?"}]
    project.jsonl("look.jsonl", [{"question": turns, "answer": ["x"]}])
    dataset = {"name": "look", "path": "look.jsonl", "scorer": "judge"}
    assert project.run(models=[model], datasets=[dataset], judge=model | {"name": "judge"}).row()["score"] == 100

    _, second_turn, judge_request = (json.dumps(call.body) for call in server.calls)
    # Google's SDK writes base64 in the alphabet for URLs.
    encode = base64.urlsafe_b64encode if name == "gemini" else base64.b64encode
    encoded_image = encode(image).decode()
    positions = [second_turn.index(part) for part in ("Before", encoded_image, "After", "Fine.", "Sure?")]
    assert positions == sorted(positions)
    assert "image/png" in second_turn
    assert "enum" not in second_turn
    assert '"enum": ["A", "B"]' in judge_request
    assert encoded_image in judge_request
