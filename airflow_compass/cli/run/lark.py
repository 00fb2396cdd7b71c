"""Telling a Lark group how a run goes."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

from airflow_compass.errors import CompassError, InputError
from airflow_compass.records import Shard

log = logging.getLogger(__name__)

_URL_VARIABLE = "COMPASS_LARK_URL"


class Lark:
    """Posts a run's progress for `--lark`. A message that is lost never stops the run.

    Args:
        enabled: Whether the flag is given. If not, nothing is posted.
        url: The config's `lark_bot_url`. Default: the environment variable `COMPASS_LARK_URL`.
    """

    def __init__(self, *, enabled: bool, url: str | None) -> None:
        self._url = _webhook_url(url) if enabled else None

    def say(self, text: str, title: str | None = None) -> None:
        """Post a message."""
        if not self._url:
            return
        # urllib is slow to import.
        from airflow_compass.report.lark import fit_to_request, post

        text = fit_to_request(text)
        payload: dict[str, Any]
        if title:
            rich_text = {"title": title, "content": [[{"tag": "text", "text": text}]]}
            payload = {"msg_type": "post", "content": {"post": {"zh_cn": rich_text}}}
        else:
            payload = {"msg_type": "text", "content": {"text": text}}
        try:
            post(self._url, payload)
        except CompassError as error:
            log.warning("%s", error)

    def stage_ended(self, stage: str, shards: Sequence[Shard], is_done: Callable[[Shard], bool]) -> None:
        """Post which shards the stage finished, with the failed ones first."""
        if not self._url:
            return
        done, failed = [], []
        for shard in shards:
            if is_done(shard):
                done.append(f"done: {shard.label}")
            else:
                failed.append(f"FAILED: {shard.label}")
        lines = sorted(failed) + sorted(done)
        self.say("\n".join(lines), title=f"{stage}: {len(done)} of {len(shards)} shards are done")


def _webhook_url(config_url: str | None) -> str | None:
    url = config_url or os.environ.get(_URL_VARIABLE)
    if not url:
        log.warning("--lark: no effect without a lark_bot_url in the config, or %s.", _URL_VARIABLE)
    elif not url.startswith(("https://", "http://")):
        raise InputError("--lark needs the bot's whole webhook URL, starting with https://.")
    return url
