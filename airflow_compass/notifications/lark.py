"""Messages to a Lark or Feishu group, through its custom bot."""

import base64
import hmac
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseNotifier

from airflow_compass.errors import InputError

if TYPE_CHECKING:
    from airflow.sdk import Context

_COLOURS = {"pass": "green", "inconclusive": "orange"}


class LarkNotifier(BaseNotifier):
    """Posts an evaluation's verdict and table. As an ordinary callback, it posts `text` or names the task.

    :param conn_id: A Connection whose host is the bot's webhook URL, with the signing secret, if any, as its password.
    :param text: Sent in place of the reasons and the table. (templated)
    """

    template_fields: Sequence[str] = ("text",)

    def __init__(self, conn_id: str = "lark_default", *, text: str | None = None) -> None:
        super().__init__()
        self.conn_id, self.text = conn_id, text

    def notify(self, context: "Context") -> None:
        from airflow_compass.report.lark import post

        url, secret = self._webhook()
        payload = {"msg_type": "interactive", "card": self._card(dict(context)), **_signature(secret)}
        post(url, payload, secret)

    def _webhook(self) -> tuple[str, str]:
        from airflow_compass.hooks.connections import read_connection

        connection = read_connection(self.conn_id)
        if not (connection.host or "").startswith(("https://", "http://")):
            raise InputError(f"The Connection {self.conn_id!r} needs the bot's whole webhook URL as its host.")
        return connection.host, connection.password or ""

    def _card(self, context: dict[str, Any]) -> dict[str, Any]:
        from airflow_compass.report.lark import fitted

        message = context.get("compass")
        if message:
            title, text = message.title, self.text or message.body
        else:
            title = getattr(context.get("dag"), "dag_id", "Airflow")
            text = self.text or f"{getattr(context.get('ti'), 'task_id', 'The DAG')} in {context.get('run_id')}"
        elements: list[dict[str, Any]] = [{"tag": "div", "text": _plain(fitted(text))}]
        if message and "://" in message.url:
            button = {"tag": "button", "text": _plain("Open the results"), "url": message.url}
            elements.append({"tag": "action", "actions": [button]})
        colour = "blue"
        if message and (message.gated or message.verdict != "pass"):
            colour = _COLOURS.get(message.verdict, "red")
        return {"header": {"title": _plain(title), "template": colour}, "elements": elements}


def _plain(text: str) -> dict[str, str]:
    """Unlike a text message, this reads no tags, so nothing in it can mention anyone."""
    return {"tag": "plain_text", "content": text}


def _signature(secret: str) -> dict[str, str]:
    if not secret:
        return {}
    timestamp = str(int(time.time()))
    signature = hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")
    return {"timestamp": timestamp, "sign": base64.b64encode(signature).decode()}
