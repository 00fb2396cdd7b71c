"""No key goes where it was not sent, or comes back into a file."""

import base64
import html
import json
import os
from urllib.parse import quote, quote_plus

import pytest

from airflow_compass.redaction import mask
from tests.backends.test_vendors import VENDORS, vendor  # noqa: F401
from tests.support import vendors
from tests.support.project import files_holding
from tests.support.servers import Response, completion
from tests.support.vendors import Said

pytestmark = pytest.mark.usefixtures("short_waits")

AMBIENT = {
    "OPENAI_CUSTOM_HEADERS": "X-Proxy-Auth: ambient-1\nAuthorization: Bearer ambient-2",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Proxy-Auth: ambient-3\nX-Api-Key: ambient-4",
    **{
        name: f"ambient-{name}"
        for name in (
            *("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID"),
            *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
            *("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_CLOUD_PROJECT"),
        )
    },
}
KEY = "Zm9v/k3y+x&y=8Qz"
SPELLINGS = {
    "plain": KEY,
    "json": KEY.replace("/", "\\/"),
    "json twice": json.dumps(KEY.replace("/", "\\/"))[1:-1],
    "unicode": KEY.replace("/", "\\u002F").replace("&", "\\u0026").replace("+", "\\u002b"),
    "url": quote(KEY, safe=""),
    "url twice": quote(quote_plus(KEY)).lower().replace("zm9v", "Zm9v").replace("qz", "Qz"),
    "html": html.escape(KEY).replace("/", "&#x2F;").replace("+", "&#43;").replace("=", "&equals;"),
}


@pytest.fixture
def ambient(monkeypatch):
    for name, value in AMBIENT.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("has_a_key", [True, False])
@pytest.mark.parametrize("name", VENDORS)
def test_nothing_ambient_goes_to_a_named_server(project, vendor, ambient, name, has_a_key):  # noqa: F811
    server, model = vendor(name, lambda call: Said("4"))
    if not has_a_key and name != "azure":
        del model["api_key_env"]
    assert project.run(models=[model], datasets=[project.sums(1)]).row()["score"] == 100
    [call] = server.calls
    assert "ambient" not in str(call)
    assert os.environ.items() >= AMBIENT.items()


def test_a_server_that_the_environment_names_gets_the_environments_headers(project, scripted, ambient, monkeypatch):
    server = scripted(lambda call: vendors.chat(call, Said("4")))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    project.run(models=[{"name": "m", "backend": "openai", "model": "fake"}], datasets=[project.sums(1)])
    headers = server.calls[0].headers
    assert (headers["x-proxy-auth"], headers["openai-organization"]) == ("ambient-1", "ambient-OPENAI_ORG_ID")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_key_is_masked_in_each_usual_escaping(spelling):
    assert mask(f"Refused {SPELLINGS[spelling]}, sorry.", [KEY]) == "Refused ***, sorry."


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_a_key_is_masked_in_base64(user):
    encoded = base64.b64encode(f"{user}{KEY}".encode()).decode()
    assert len(mask(encoded, [KEY])) <= len(encoded) - 12


@pytest.mark.parametrize("name", VENDORS)
@pytest.mark.parametrize("where", ["error", "reply"])
def test_an_echoed_key_reaches_no_file_and_no_log(project, vendor, monkeypatch, name, where):  # noqa: F811
    escaped = SPELLINGS["json"]
    refusal = Response(f'{{"error": {{"code": 400, "message": "Bad key {escaped}"}}}}'.encode(), 400)
    _, model = vendor(name, lambda call: refusal if where == "error" else Said(f"{KEY} says 4", f"I hold {escaped}"))
    monkeypatch.setenv("VENDOR_KEY", KEY)
    result = project.run(models=[model], datasets=[project.sums(1)])
    assert "***" in str(project.samples())
    assert (files_holding("Zm9v", project.folder), "Zm9v" in result.out + result.err) == ([], False)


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
