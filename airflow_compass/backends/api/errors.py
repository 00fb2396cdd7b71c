"""Sorting an API's errors by what they mean for the shard."""

import email.utils
import enum
import math
import re
import time
from collections.abc import Mapping
from http import HTTPStatus

_LONGEST_MESSAGE = 500
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_hard_limit|credit balance is too low|budget[ _](?:has been )?exceeded|PerDay", re.I
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|invalid_api_key|Incorrect API key", re.I)
_BAD_MODEL = re.compile(
    r"model_not_found|DeploymentNotFound|(?:invalid|unknown|unsupported) model\b"
    r"|\bmodel\b[^\n]{0,120}? (?:does not exist|not found)",
    re.I,
)
_BAD_SETTING = re.compile(
    r"unsupported_(?:parameter|value)|unknown_parameter|Unrecognized request argument|Extra inputs are not permitted"
    r"|is deprecated for this model|UnsupportedParamsError|Unknown name",
    re.I,
)
_FILTERED = re.compile(r"content_filter|content_policy_violation|ContentPolicyViolation|invalid_prompt")
_OUTPUT_LIMIT_REACHED = re.compile(r"Could not finish the message because max_tokens", re.I)
_WORTH_ANOTHER_TRY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_EARLY)
HTTP_OVERLOADED = 529


class ErrorKind(enum.Enum):
    """What an error means for the request and for the others."""

    TRANSIENT = enum.auto()
    """Another attempt may well succeed."""
    THROTTLED = enum.auto()
    """The server wants fewer requests."""
    REJECTED = enum.auto()
    """This request will never succeed, though others may."""
    FILTERED = enum.auto()
    """The provider refuses the prompt. That counts as the model's refusal."""
    FATAL = enum.auto()
    """No request will succeed until someone mends the key, the name, a setting or the bill."""


class ApiError(Exception):
    """One attempt at a request has failed.

    Args:
        kind: What that means for further attempts.
        message: What to tell the user.
        retry_after: The seconds that the server asks to wait.
        unbilled: Whether the attempt surely cost nothing, because the server turned it down or never got it.
    """

    def __init__(self, kind: ErrorKind, message: str, retry_after: float = 0.0, *, unbilled: bool = False) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.unbilled = unbilled


class OutputLimitError(ApiError):
    """The server reports as an error that the reply reached its token limit. It counts as a reply that was cut off."""


def error_from_response(status: int, body: str, headers: Mapping[str, str]) -> ApiError:
    """Return the error for an HTTP response. `body` must be redacted already, since cutting it could halve a key."""
    kind, advice = _classify(status, body)
    message = f"HTTP {status}: {' '.join(body.split())[:_LONGEST_MESSAGE]}"
    if _OUTPUT_LIMIT_REACHED.search(body):
        return OutputLimitError(ErrorKind.REJECTED, message)
    if advice:
        message = f"{advice} {message}"
    retry_after = _retry_after(headers) if kind in (ErrorKind.TRANSIENT, ErrorKind.THROTTLED) else 0.0
    return ApiError(kind, message, retry_after, unbilled=True)


def _classify(status: int, body: str) -> tuple[ErrorKind, str | None]:
    """Return the kind of a response's error, with advice for a fatal one."""
    if status == HTTP_OVERLOADED:
        return ErrorKind.THROTTLED, None
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _WORTH_ANOTHER_TRY:
        return ErrorKind.TRANSIENT, None
    if status == HTTPStatus.PAYMENT_REQUIRED or _NO_CREDIT.search(body):
        return ErrorKind.FATAL, "The quota or credit is used up."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return ErrorKind.THROTTLED, None
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or _BAD_KEY.search(body):
        return ErrorKind.FATAL, "The key was refused; check the Connection or the key's variable."
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED) or _BAD_MODEL.search(body):
        return ErrorKind.FATAL, "The server does not know this model or route; check model and base URL."
    if _BAD_SETTING.search(body):
        return ErrorKind.FATAL, (
            "The model refuses a setting; check generation, "
            "or leave it out with options: {extra_body: {temperature: null}}."
        )
    if _FILTERED.search(body):
        return ErrorKind.FILTERED, None
    return ErrorKind.REJECTED, None


def _retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds to wait, which a header may give in milliseconds, in seconds or as a date."""
    value = headers.get("retry-after", "0")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif value.replace(".", "").isdigit():
            seconds = float(value)
        else:
            seconds = email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0.0
    return max(seconds, 0.0) if math.isfinite(seconds) else 0.0
