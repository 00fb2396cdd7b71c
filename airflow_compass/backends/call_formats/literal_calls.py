"""Readers of the formats that write arguments as literals which are not quite JSON: Python's and Gemma's.

Python's own parser would refuse a tool such as `get-weather`, or a parameter such as `from`.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from airflow_compass.backends.call_formats.base import Call, expect
from airflow_compass.records import Tool

Item = TypeVar("Item")

_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_CONSTANT = re.compile(rf"\s*({'|'.join(_CONSTANTS)})\b", re.IGNORECASE)
_NUMBER = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_QUOTED = re.compile(r"""\s*(?P<quote>\"{3}|'{3}|["'])(?P<text>(?:\\.|[^\\])*?)(?P=quote)""", re.DOTALL)
_GEMMA_STRING = re.compile(r'\s*(<\|"\|>|<escape>)(?P<text>.*?)\1', re.DOTALL)
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\x[0-9a-fA-F]{2}|\\U[0-9a-fA-F]{8}|\\.", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\\": "\\", "'": "'", '"': '"', "\n": ""}
_BARE_KEY = re.compile(r"""\s*([^\s:,{}\[\]<"'][^:,{}\[\]<]*)(?=:)""")
_KEYWORD = re.compile(r"\s*([\w.-]+)\s*=")
_FUNCTION = re.compile(r"\s*([\w.-]+)\(")
_GEMMA_FUNCTION = re.compile(r"\s*call:([^\s{<]+)\s*(?=\{)")
_SYMBOL = re.compile(r"\s*(\S)")


def read_python(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read calls such as `search(query="Lima")`, in a list or one after the other."""
    scanner = _Scanner(text, position)
    if scanner.skip("["):
        return scanner.items(scanner.python_call, "]"), scanner.position
    calls = [scanner.python_call()]
    while _FUNCTION.match(text, scanner.position):
        calls.append(scanner.python_call())
    return calls, scanner.position


def read_gemma(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read a call such as `call:search{query:<|"|>Lima<|"|>}`."""
    name = expect(_GEMMA_FUNCTION, text, position)
    scanner = _Scanner(text, name.end())
    return [Call(name[1], scanner.value())], scanner.position


def parse_literal(text: str) -> Any:
    """Return the value of a whole text in JSON or as a Python literal, or raise a ValueError."""
    try:
        return json.loads(text)
    except ValueError:
        scanner = _Scanner(text, 0)
    value = scanner.value()
    if text[scanner.position :].strip():
        raise ValueError("Text follows the value.")
    return value


class _Scanner:
    """Reads on from a position in a text. Each method raises a ValueError if it finds something else there."""

    def __init__(self, text: str, position: int) -> None:
        self._text = text
        self.position = position

    def value(self) -> Any:
        if self.skip("{"):
            return dict(self.items(self._entry, "}"))
        if self.skip("["):
            return self.items(self.value, "]")
        if self.skip("("):
            return self.items(self.value, ")")
        if string := self._take(_GEMMA_STRING):
            return string["text"]
        if string := self._take(_QUOTED):
            return _ESCAPE.sub(_unescape, string["text"])
        if constant := self._take(_CONSTANT):
            return _CONSTANTS[constant[1].lower()]
        number = self._require(_NUMBER)[1]
        return int(number) if number.lstrip("+-").isdigit() else float(number)

    def python_call(self) -> Call:
        name = self._require(_FUNCTION)[1]
        return Call(name, dict(self.items(self._keyword_argument, ")")))

    def items(self, read_item: Callable[[], Item], closing: str) -> list[Item]:
        """Read items with commas between them, and the closing bracket."""
        items = []
        while not self.skip(closing):
            items.append(read_item())
            if self.skip(closing):
                break
            if not self.skip(","):
                raise ValueError(f"Expected a comma or {closing}.")
        return items

    def skip(self, symbol: str) -> bool:
        """Pass the symbol if it comes next, and return whether it did."""
        match = _SYMBOL.match(self._text, self.position)
        if match is None or match[1] != symbol:
            return False
        self.position = match.end()
        return True

    def _entry(self) -> tuple[str, Any]:
        bare_key = self._take(_BARE_KEY)
        key = bare_key[1].rstrip() if bare_key else self.value()
        if not isinstance(key, str) or not self.skip(":"):
            raise ValueError("Expected a key and a colon.")
        return key, self.value()

    def _keyword_argument(self) -> tuple[str, Any]:
        return self._require(_KEYWORD)[1], self.value()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self.position)
        if match:
            self.position = match.end()
        return match

    def _require(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = expect(pattern, self._text, self.position)
        self.position = match.end()
        return match


def _unescape(escape: re.Match[str]) -> str:
    written = escape[0]
    if len(written) == 2:
        return _ESCAPED.get(written[1], written)
    # JSON's reader joins the two halves of a surrogate pair.
    return str(json.loads(f'"{written}"')) if written[1] == "u" else chr(int(written[2:], 16))
