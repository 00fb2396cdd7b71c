"""Turns what a tool returns or raises into text that is the same in every run, since it enters a cache key."""

import dataclasses
import json
import re
import tempfile
from collections.abc import Iterable, Mapping, Set
from enum import Enum
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from airflow_compass.redaction import redact
from airflow_compass.text import mend_text

MAX_RESULT_CHARACTERS = 100_000
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)*")


def result_text(result: Any) -> str:
    """Return a text as it is, and anything else as JSON.

    Raises:
        ValueError: If the result has no such form.
    """
    plain = _plain(result)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    if len(text) > MAX_RESULT_CHARACTERS:
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n[{len(text) - MAX_RESULT_CHARACTERS:,} more characters are left out.]"
    return mend_text(text)


def error_text(error: Exception, folders: Iterable[str]) -> str:
    """Describe a tool's exception, without secrets, tracebacks, addresses, temporary names or these folders."""
    message = invalid_values(error) if isinstance(error, ValidationError) else str(error)
    message = _ADDRESS.sub("", _TRACEBACK.sub("", message))
    for folder in sorted(folders, key=len, reverse=True):
        if folder != "/":
            message = message.replace(f"{folder}/", "")
    message = _temporary_path().sub("<temporary>", message)
    return result_text(redact(": ".join(filter(None, ("Error", type(error).__name__, message)))))


def invalid_values(error: ValidationError) -> str:
    """List what pydantic objects to. Its own text has a link that changes with its version."""
    problems = sorted((".".join(map(str, item["loc"])), item["msg"]) for item in error.errors())
    return "; ".join(f"{place}: {problem}" if place else problem for place, problem in problems)


@cache
def _temporary_path() -> re.Pattern[str]:
    return re.compile(re.escape(tempfile.gettempdir()) + r"/[^/\s'\"]+")


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, str):
        return "".join(value) if type(value) is not str else value
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, BaseModel):
        return _plain(value.model_dump())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {result_text(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Set) and not hasattr(value, "mapping"):
        # A dict's keys are a set too, but have an order.
        return sorted(map(_plain, value), key=lambda item: (0, item) if type(item) in (int, float) else (1, str(item)))
    if hasattr(value, "to_dict"):
        # Iterating over a DataFrame would give only the names of its columns.
        return _plain(value.to_dict())
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        # Such as a row of sqlite3.
        return _plain(dict(value))
    if isinstance(value, bytes | bytearray):
        return value.decode()
    if isinstance(value, Iterable):
        return [_plain(item) for item in value]
    return to_jsonable_python(value, fallback=_described)


def _described(value: object) -> str:
    text = str(value)
    if _ADDRESS.search(text):
        raise ValueError(f"an object of the class {type(value).__name__}")
    return text
