"""Parsers for the values of flags, for argparse's `type`."""

import contextlib
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

_CONSTANTS = {"true": True, "false": False, "none": None}


def at_least(minimum: int, *, at_most: int = 999_999_999) -> Callable[[str], int]:
    """Return a parser of whole numbers from `minimum` to `at_most`."""

    def parse_count(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,99}", text) or int(text) < minimum:
            raise ArgumentTypeError(f"expected a whole number of at least {minimum}, not {text!r}")
        if int(text) > at_most:
            raise ArgumentTypeError(f"the limit is {at_most:,}. Lower it from {text}")
        return int(text)

    return parse_count


def true_unless_false(text: str) -> bool:
    """Read any word but "false" as true, as OpenCompass does."""
    return text.lower() != "false"


def parse_key_value(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. The value is a number, a boolean, None or text, or a list of values with commas between them."""
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ArgumentTypeError("expected KEY=VALUE, such as temperature=0.7")
    return key, _parse_value(value)


def _parse_value(text: str) -> Any:
    text = text.strip()
    if re.fullmatch(r"'[^']*'|\"[^\"]*\"", text):
        return text[1:-1]
    items = _split_outside_brackets(text)
    if len(items) > 1:
        return [_parse_value(item) for item in items if item.strip()]
    if text[:1] + text[-1:] in ("[]", "()"):
        # The comma makes a list even of a single item.
        return _parse_value(text[1:-1] + ",")
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(text)
    return _CONSTANTS.get(text.lower(), text)


def _split_outside_brackets(text: str) -> list[str]:
    items = [""]
    depth = 0
    for character in text:
        if character in "[(":
            depth += 1
        elif character in "])":
            depth -= 1
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return items
