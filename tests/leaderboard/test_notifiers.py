"""Notifiers hear of each verdict, and Lark gets a signed card."""

import base64
import hashlib
import hmac
import json
from types import SimpleNamespace

import pytest

from airflow_compass import CompassError
from airflow_compass.report.gate_rules import explain_rule
from airflow_compass.report.result import outcome_of, undecided_outcome
from airflow_compass.store import find_run
from tests.support.quizzes import run_quiz
from tests.support.servers import Response

# Airflow is imported inside the tests, once they have an AIRFLOW_HOME of their own.

GATE_TASK = SimpleNamespace(dag_id="release", run_id="manual", task_id="evaluate.gate")
WEBHOOK_TOKEN = "bot-token-1"
SIGNING_SECRET = "signing-secret"


@pytest.fixture
def connect_lark(scripted, monkeypatch):
    """A function that starts a bot with a fixed answer, and returns a `LarkNotifier` for it and the bot's server."""
    from airflow_compass.notifications import LarkNotifier

    def connect(answer):
        bot = scripted(lambda _: Response(answer))
        connection = {"conn_type": "http", "host": f"{bot.root}/hook/{WEBHOOK_TOKEN}", "password": SIGNING_SECRET}
        monkeypatch.setenv("AIRFLOW_CONN_LARK_DEFAULT", json.dumps(connection))
        return LarkNotifier(), bot

    return connect


@pytest.fixture
def held_run(project):
    """A run whose score of 50 misses its gate's bound of 60."""
    result = run_quiz(project, {"m": "+-"}, gates=[{"model": "m", "min_score": 60}])
    return find_run(str(result.folder))


def announce(notifiers, run, outcome):
    """Call the notifiers as the gate's task does."""
    from airflow_compass.operators.publishing import notify, result_of

    context = {"ti": GATE_TASK}
    summary = run.summary()
    notify(notifiers, context, result_of(context, outcome, run, summary), summary)


def broken_notifier(context):
    raise RuntimeError("The chat is down.")


def test_a_notifier_gets_each_verdict_even_after_another_has_failed(held_run):
    from airflow.sdk import BaseNotifier

    messages = []

    class ChatNotifier(BaseNotifier):
        template_fields = ("text",)
        text = "{{ compass.verdict }}: {{ compass.table }}"

        def notify(self, context):
            messages.append(self.text)

    notifiers = [broken_notifier, ChatNotifier()]
    announce(notifiers, held_run, outcome_of(held_run.gate()))
    announce(notifiers, held_run, undecided_outcome(explain_rule("incomplete"), ["It died."], gated=True))

    assert [message.partition(":")[0] for message in messages] == ["fail", "incomplete"]
    assert all("50.00" in message for message in messages)


def test_lark_gets_a_signed_card_with_the_verdict_and_the_next_step(connect_lark, held_run):
    notifier, bot = connect_lark({"code": 0})
    announce([broken_notifier, notifier], held_run, outcome_of(held_run.gate()))

    [call] = bot.calls
    signing_key = f"{call.body['timestamp']}\n{SIGNING_SECRET}".encode()
    assert base64.b64decode(call.body["sign"]) == hmac.new(signing_key, digestmod=hashlib.sha256).digest()

    header = call.body["card"]["header"]
    assert header["template"] == "red"
    assert "fail (held)" in header["title"]["content"]

    text = call.body["card"]["elements"][0]["text"]
    assert text["tag"] == "plain_text"
    for phrase in ("50 is below 60", "Rule bound:", "Next:"):
        assert phrase in text["content"]


def test_larks_refusal_is_an_error_without_the_webhooks_token(connect_lark):
    notifier, _ = connect_lark({"code": 19021, "msg": f"sign match fail for {WEBHOOK_TOKEN}"})
    with pytest.raises(CompassError, match="19021") as caught:
        notifier({"ti": GATE_TASK, "run_id": "manual"})
    assert WEBHOOK_TOKEN not in str(caught.value)
