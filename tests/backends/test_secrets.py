"""A key goes only to the server that it is meant for, and never comes back into a file or a log."""

import base64
import html
import json
import os
from functools import partial
from urllib.parse import quote, quote_plus

import pytest

from airflow_compass.redaction import mask
from tests.support.project import files_holding
from tests.support.servers import Response, completion
from tests.support.vendors import KEY_VARIABLE, VENDORS, ScriptedReply, in_chat_format, start_vendor

pytestmark = pytest.mark.usefixtures("short_waits")

VENDOR_ENVIRONMENT = {
    "OPENAI_CUSTOM_HEADERS": "X-Proxy-Auth: ambient-1\nAuthorization: Bearer ambient-2",
    "OPENAI_API_KEY": "ambient-openai-key",
    "OPENAI_ADMIN_KEY": "ambient-admin-key",
    "OPENAI_ORG_ID": "ambient-org-id",
    "OPENAI_ORGANIZATION": "ambient-organization",
    "OPENAI_PROJECT_ID": "ambient-project-id",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Proxy-Auth: ambient-3\nX-Api-Key: ambient-4",
    "ANTHROPIC_API_KEY": "ambient-anthropic-key",
    "ANTHROPIC_AUTH_TOKEN": "ambient-anthropic-token",
    "AZURE_OPENAI_AD_TOKEN": "ambient-azure-token",
    "AZURE_OPENAI_API_KEY": "ambient-azure-key",
    "GOOGLE_API_KEY": "ambient-google-key",
    "GEMINI_API_KEY": "ambient-gemini-key",
    "GOOGLE_CLOUD_PROJECT": "ambient-google-project",
}
KEY = "Zm9v/k3y+x&y=8Qz"
ESCAPED_KEYS = {
    "plain": KEY,
    "json": KEY.replace("/", "\\/"),
    "json twice": json.dumps(KEY.replace("/", "\\/"))[1:-1],
    "unicode": KEY.replace("/", "\\u002F").replace("&", "\\u0026").replace("+", "\\u002b"),
    "url": quote(KEY, safe=""),
    "url twice": quote(quote_plus(KEY)).lower().replace("zm9v", "Zm9v").replace("qz", "Qz"),
    "html": html.escape(KEY).replace("/", "&#x2F;").replace("+", "&#43;").replace("=", "&equals;"),
}


@pytest.fixture
def vendor(scripted, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    return partial(start_vendor, scripted)


@pytest.fixture
def vendor_environment(monkeypatch):
    for name, value in VENDOR_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.mark.usefixtures("vendor_environment")
@pytest.mark.parametrize("has_a_key", [True, False])
@pytest.mark.parametrize("name", VENDORS)
def test_a_server_that_the_spec_names_gets_none_of_the_vendors_variables(project, vendor, name, has_a_key):
    server, model = vendor(name, lambda call: ScriptedReply("4"))
    if not has_a_key and name != "azure":
        del model["api_key_env"]
    assert project.run(models=[model], datasets=[project.sums(1)]).row()["score"] == 100
    [call] = server.calls
    assert "ambient" not in str(call)
    assert os.environ.items() >= VENDOR_ENVIRONMENT.items()


@pytest.mark.usefixtures("vendor_environment")
def test_a_server_that_the_environment_names_gets_the_environments_headers(project, scripted, monkeypatch):
    server = scripted(lambda call: in_chat_format(call, ScriptedReply("4")))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    project.run(models=[{"name": "m", "backend": "openai", "model": "fake"}], datasets=[project.sums(1)])
    headers = server.calls[0].headers
    assert (headers["x-proxy-auth"], headers["openai-organization"]) == ("ambient-1", "ambient-org-id")


@pytest.mark.parametrize("escaping", ESCAPED_KEYS)
def test_a_key_is_masked_in_each_usual_escaping(escaping):
    assert mask(f"Refused {ESCAPED_KEYS[escaping]}, sorry.", [KEY]) == "Refused ***, sorry."


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_a_key_is_masked_in_base64(user):
    encoded = base64.b64encode(f"{user}{KEY}".encode()).decode()
    assert len(mask(encoded, [KEY])) <= len(encoded) - 12


@pytest.mark.parametrize("name", VENDORS)
@pytest.mark.parametrize("echoed_in", ["error", "reply"])
def test_an_echoed_key_reaches_no_file_and_no_log(project, vendor, name, echoed_in):
    escaped_key = ESCAPED_KEYS["json"]
    responses = {
        "error": Response(f'{{"error": {{"code": 400, "message": "Bad key {escaped_key}"}}}}'.encode(), 400),
        "reply": ScriptedReply(f"{KEY} says 4", reasoning=f"I hold {escaped_key}"),
    }
    _, model = vendor(name, lambda call: responses[echoed_in])
    result = project.run(models=[model], datasets=[project.sums(1)])
    assert "***" in str(project.samples())
    start_of_key = KEY[:4]
    assert files_holding(start_of_key, project.folder) == []
    assert start_of_key not in result.out + result.err


@pytest.mark.parametrize(
    ("key", "question"),
    [
        ("EMPTY", "Is it full?"),
        ("12345678", "Count."),
        ("not-needed", "Is it?"),
        ("token-abc123", "Repeat token-abc123"),
    ],
)
def test_a_key_that_is_an_ordinary_answer_changes_no_score(project, scripted, monkeypatch, key, question):
    monkeypatch.setenv("LOCAL_KEY", key)
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", [{"question": question, "answer": key}]).name}
    model = scripted(lambda call: completion(key)).model(api_key_env="LOCAL_KEY")
    assert project.run(models=[model], datasets=[quiz]).row()["score"] == 100
