"""Posting to a Lark or Feishu group's custom bot."""

import json
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.request import Request, urlopen

from airflow_compass.errors import UnavailableError
from airflow_compass.redaction import redact

_TIMEOUT_SECONDS = 15
# Lark refuses a request of more than 20 KB.
_MAX_TEXT_BYTES = 15_000


def fit_to_request(text: str) -> str:
    """Cut the text to a size that Lark accepts."""
    return text.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")


def post(url: str, payload: Mapping[str, Any], secret: str = "") -> None:
    """Post to a bot's webhook, and raise `UnavailableError` unless Lark accepts it. `secret` is kept out of errors."""
    # The URL's last part is enough to post with, so it is a secret too.
    token = url.rstrip("/").rpartition("/")[2]
    secrets = [token, secret]
    try:
        body = json.dumps(payload, ensure_ascii=False).encode()
        request = Request(url, data=body, headers={"Content-Type": "application/json"})
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            answer = json.load(response)
    except (OSError, ValueError, HTTPException) as error:
        raise UnavailableError(f"Lark cannot be reached: {redact(str(error), secrets)}") from None
    # A refusal also comes with the status 200.
    if not isinstance(answer, dict) or answer.get("code", answer.get("StatusCode")) != 0:
        raise UnavailableError(f"Lark refused the message: {redact(str(answer), secrets)[:300]}")
