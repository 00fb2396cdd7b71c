"""Learning from a server's refusals which of our default fields a model does not take."""

import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from airflow_compass.backends.api.errors import ApiError
from airflow_compass.records import Reply, Request

log = logging.getLogger(__name__)

_REPLACEMENTS: dict[str, str | None] = {
    "temperature": None,
    "include": None,
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": "max_tokens",
}


class RefusedFields:
    """Sends a request again without a field that the server refuses, and from then on leaves that field out.

    Args:
        label: The model, for the log.
        users_fields: The fields that the user has set or named, which are never changed.
        as_api_error: Turns whatever the client raises into an `ApiError`.
    """

    def __init__(
        self, label: str, users_fields: Collection[str], as_api_error: Callable[[Exception], ApiError]
    ) -> None:
        self._label = label
        self._users_fields = users_fields
        self._as_api_error = as_api_error
        self._refused: set[str] = set()

    async def send(
        self, request: Request, body: dict[str, Any], send: Callable[[dict[str, Any]], Awaitable[Reply]]
    ) -> Reply:
        """Return what `send` makes of the body, with the reply's `refused_fields` filled in."""
        changeable = {field for field in _REPLACEMENTS if field in body and field not in self._users_fields}
        if request.decoding.temperature:
            changeable.discard("temperature")
        refused = self._refused & changeable
        while True:
            try:
                reply = await send(_without(body, refused))
                break
            except Exception as cause:
                error = self._as_api_error(cause)
                if error.refused_field not in changeable - refused:
                    raise error from None
                refused.add(error.refused_field)
        if not refused:
            return reply
        # Only a reply proves that the field was the cause. An error may just quote a prompt about temperatures.
        self._learn(refused)
        return reply.model_copy(update={"refused_fields": sorted(refused)})

    def _learn(self, refused: set[str]) -> None:
        for field in sorted(refused - self._refused):
            if replacement := _REPLACEMENTS[field]:
                log.info("%s: the server refuses %s, so it gets %s.", self._label, field, replacement)
            elif field == "temperature":
                log.warning("%s: the server refuses a temperature of 0, so the model samples at its own.", self._label)
        self._refused |= refused


def _without(body: dict[str, Any], refused: set[str]) -> dict[str, Any]:
    changed = dict(body)
    for field in refused:
        value = changed.pop(field)
        if replacement := _REPLACEMENTS[field]:
            changed[replacement] = value
    return changed
