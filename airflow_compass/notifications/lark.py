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

    from airflow_compass.report.notification import Notification

_COLOURS = {"pass": "green", "inconclusive": "orange"}


class LarkNotifier(BaseNotifier):
    """Posts an evaluation's verdict and scores to a Lark or Feishu group.

    It also works as an ordinary Airflow callback, and then posts `text` or the task's name.

    Example:
        ```python
        EvalTaskGroup(spec="evals/release.yaml", notifiers=[LarkNotifier("lark_default")])
        ```

    Args:
        conn_id: A Connection whose host is the bot's webhook URL. Its password is the bot's signing secret, if any.
        text: Sent in place of the reasons and the table. It is templated.
    """

    template_fields: Sequence[str] = ("text",)

    def __init__(self, conn_id: str = "lark_default", *, text: str | None = None) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.text = text

    def notify(self, context: "Context") -> None:
        """Post the message. Raises `CompassError` if Lark cannot be reached or refuses it."""
        from airflow_compass.report.lark import post

        url, secret = self._webhook()
        payload = {"msg_type": "interactive", "card": self._card_for(dict(context)), **_signature(secret)}
        post(url, payload, secret)

    def _webhook(self) -> tuple[str, str]:
        """Return the bot's URL and its signing secret."""
        from airflow_compass.hooks.connections import read_connection

        connection = read_connection(self.conn_id)
        if not (connection.host or "").startswith(("https://", "http://")):
            raise InputError(f"The Connection {self.conn_id!r} needs the bot's whole webhook URL as its host.")
        return connection.host, connection.password or ""

    def _card_for(self, context: dict[str, Any]) -> dict[str, Any]:
        notification: Notification | None = context.get("compass")
        if notification:
            text = self.text or notification.body
            return _card(notification.title, text, colour=_colour(notification), url=notification.url)
        dag_id = getattr(context.get("dag"), "dag_id", "Airflow")
        task_id = getattr(context.get("ti"), "task_id", "The DAG")
        return _card(dag_id, self.text or f"{task_id} in {context.get('run_id')}", colour="blue")


def _colour(notification: "Notification") -> str:
    if notification.verdict == "pass" and not notification.gated:
        return "blue"
    return _COLOURS.get(notification.verdict, "red")


def _card(title: str, text: str, *, colour: str, url: str = "") -> dict[str, Any]:
    from airflow_compass.report.lark import fit_to_request

    elements: list[dict[str, Any]] = [{"tag": "div", "text": _plain_text(fit_to_request(text))}]
    # Without [api] base_url the address is only a path, which a button cannot open.
    if "://" in url:
        button = {"tag": "button", "text": _plain_text("Open the results"), "url": url}
        elements.append({"tag": "action", "actions": [button]})
    return {"header": {"title": _plain_text(title), "template": colour}, "elements": elements}


def _plain_text(text: str) -> dict[str, str]:
    """Wrap text in an element in which Lark reads no tags, so that nothing in it can mention anyone."""
    return {"tag": "plain_text", "content": text}


def _signature(secret: str) -> dict[str, str]:
    """Return the fields that sign a request, or none if the bot has no secret."""
    if not secret:
        return {}
    timestamp = str(int(time.time()))
    signature = hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")
    return {"timestamp": timestamp, "sign": base64.b64encode(signature).decode()}
