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

TASK = SimpleNamespace(dag_id="release", run_id="manual", task_id="evaluate.gate")


@pytest.fixture
def lark(scripted, monkeypatch):
    from airflow_compass.notifications import LarkNotifier

    def connect(answer):
        server = scripted(lambda call: Response(answer))
        connection = {"conn_type": "http", "host": f"{server.root}/hook/bot-token-1", "password": "signing-secret"}
        monkeypatch.setenv("AIRFLOW_CONN_LARK_DEFAULT", json.dumps(connection))
        return LarkNotifier(), server

    return connect


def test_every_notifier_is_told_even_after_one_fails(lark, project):
    from airflow.sdk import BaseNotifier

    from airflow_compass.operators.publishing import notify, result_of

    sent = []

    class Chat(BaseNotifier):
        template_fields = ("text",)
        text = "{{ compass.verdict }}: {{ compass.table }}"

        def notify(self, context):
            sent.append(self.text)

    run = find_run(str(run_quiz(project, {"m": "+-"}, gates=[{"model": "m", "min_score": 60}]).folder))
    (notifier, server), chat = lark({"code": 0}), Chat()
    notifiers = [lambda context: 1 / 0, chat, notifier]
    for outcome in (outcome_of(run.gate()), undecided_outcome(explain_rule("incomplete"), ["It died."], gated=True)):
        notify(notifiers, {"ti": TASK}, result_of({"ti": TASK}, outcome, run, run.summary()), run.summary())
    assert [(text.partition(":")[0], "50.00" in text) for text in sent] == [("fail", True), ("incomplete", True)]

    body = server.calls[0].body
    signed = hmac.new(f"{body['timestamp']}\nsigning-secret".encode(), digestmod=hashlib.sha256).digest()
    assert base64.b64decode(body["sign"]) == signed
    assert body["card"]["header"]["template"] == "red"
    text = body["card"]["elements"][0]["text"]
    assert (text["tag"], "50 is below 60" in text["content"]) == ("plain_text", True)
    assert "fail (held)" in body["card"]["header"]["title"]["content"]
    assert all(part in text["content"] for part in ("Rule bound:", "Next:"))


def test_larks_refusal_is_an_error_that_holds_no_secret(lark):
    notifier, _ = lark({"code": 19021, "msg": "sign match fail for bot-token-1"})
    with pytest.raises(CompassError, match="19021") as caught:
        notifier({"ti": TASK, "run_id": "manual"})
    assert "bot-token-1" not in str(caught.value)
