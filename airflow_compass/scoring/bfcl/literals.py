"""Reading the Java and JavaScript values that BFCL has a model pass as strings.

This is no parser of either language. It accepts the spellings that the leaderboard accepts, and no others, so that
scores can be compared. Text that is no such spelling stays text, and then only matches the name of a variable.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_WHOLE = r"-?\d+"
_DECIMAL = r"-?\d+(?:\.\d+)?"
_SCIENTIFIC = rf"{_DECIMAL}(?:[eE][+-]?\d+)?"
_BOOLEANS = {"true": True, "false": False}

_NumberForms = dict[str, tuple[str, Callable[[str], Any]]]
_JAVA_NUMBERS: _NumberForms = {
    "byte": (f"({_WHOLE})$", int),
    "short": (f"({_WHOLE})$", int),
    "integer": (f"({_WHOLE})$", int),
    "long": (f"({_WHOLE})[lL]$", int),
    "float": (f"({_SCIENTIFIC})[fF]$", float),
    "double": (f"({_SCIENTIFIC})$", float),
}
_JAVASCRIPT_NUMBERS: _NumberForms = {
    "integer": (f"({_WHOLE})$", int),
    "Bigint": (f"({_WHOLE})n$", int),
    "float": (f"({_DECIMAL})$", float),
}

_JAVA_ARRAY = re.compile(r"new\s+\w+\[\]\s*\{(.*?)\}")
_JAVA_LIST = r"new\s+ArrayList<\w*>"
_JAVA_MAP = r"new\s+HashMap<.*?>\s*\(\)"
# The atomic group keeps a long list that is never closed from taking exponential time.
_JAVASCRIPT_ROWS = r"\s*\[(?>\]\s*,\s*\[|.)*?\]\s*"
_JAVASCRIPT_TABLE = re.compile(rf"\[{_JAVASCRIPT_ROWS}\]|new\s+Array\({_JAVASCRIPT_ROWS}\)")
_JAVASCRIPT_ARRAY = re.compile(r"\[(.*?)\]|new\s+Array\((.*?)\)")
_JAVASCRIPT_PROPERTY = re.compile(r"([^:]+):\s*(.*?)(?:,\s*(?=[^,]+:)|$)")


def read_java(text: str, type_name: str, item_type: str = "any") -> Any:
    """Return the value that Java source stands for, such as [1, 2] for `new int[]{1, 2}`, or else the text."""
    match type_name:
        case "boolean":
            return _BOOLEANS.get(text, text)
        case "Array":
            return _java_array(text, item_type)
        case "ArrayList":
            return _java_list(text, item_type)
        case "HashMap":
            return _java_map(text)
    return _typed_number(text, type_name, _JAVA_NUMBERS)


def read_javascript(text: str, type_name: str, item_type: str | None = None) -> Any:
    """Return the value that JavaScript source stands for, such as {"a": 1} for `{a: 1}`, or else the text."""
    match type_name:
        case "Boolean":
            return _BOOLEANS.get(text, text)
        case "String":
            return text[1:-1] if _is_quoted(text, "\"'") else text
        case "array":
            return _javascript_array(text.strip(), item_type)
        case "dict":
            return _javascript_object(text.strip())
    return _typed_number(text, type_name, _JAVASCRIPT_NUMBERS)


def _java_array(text: str, item_type: str) -> list[Any] | str:
    array = _JAVA_ARRAY.search(text)
    if not array:
        return text
    # Unlike in an ArrayList, a string keeps its quotes here.
    return [read_java(item, item_type) for item in _split_items(array[1]) if item]


def _java_list(text: str, item_type: str) -> list[Any] | str:
    if listed := re.search(rf"{_JAVA_LIST}\(Arrays\.asList\((.+?)\)\)", text):
        items = _split_items(listed[1])
    elif initializer := re.search(_JAVA_LIST + r"\(\)\s*\{\{(.+?)\}\}", text, re.DOTALL):
        items = [item.strip() for item in re.findall(r"add\((.+?)\)", initializer[1])]
    else:
        return [] if re.search(rf"{_JAVA_LIST}\(\)", text) else text
    if item_type in ("String", "char"):
        return [item[1:-1] for item in items]
    return [read_java(item, item_type) for item in items]


def _java_map(text: str) -> dict[str, Any] | str:
    initializer = re.search(_JAVA_MAP + r"\s*\{([^}]*)\}", text, re.DOTALL)
    if not initializer:
        return {} if re.search(_JAVA_MAP, text) else text
    entries = re.findall(r'put\("(.*?)",\s*(.*?)\)', initializer[1])
    return {key: _untyped_java(value.strip()) for key, value in entries}


def _untyped_java(text: str) -> Any:
    for type_name in ("long", "float"):
        number = _typed_number(text, type_name, _JAVA_NUMBERS)
        if not isinstance(number, str):
            return number
    return _untyped(text, quotes='"')


def _javascript_array(text: str, item_type: str | None) -> list[Any] | str:
    if table := _JAVASCRIPT_TABLE.match(text):
        rows = [row.strip() for row in re.findall(r"\[(.*?)\]", table[0])]
        if rows:
            rows[0] = rows[0].removeprefix("[")
        return [[_untyped(item) for item in _split_items(row)] for row in rows]
    array = _JAVASCRIPT_ARRAY.match(text)
    if not array:
        return text
    content = (array[1] or array[2] or "").strip()
    items = _split_items(content) if content else []
    return [read_javascript(item, item_type) if item_type else _untyped(item) for item in items]


def _javascript_object(text: str) -> dict[str, Any] | str:
    braces = re.match(r"\{(.*?)\}", text)
    if not braces:
        return text
    properties: dict[str, Any] = {}
    for written_key, written_value in _JAVASCRIPT_PROPERTY.findall(braces[1]):
        key, value = written_key.strip().strip("\"'"), written_value.strip()
        if value.startswith("[") and value.endswith("]"):
            properties[key] = _javascript_array(value, None)
        else:
            properties[key] = _untyped(value.strip("\"'").strip())
    return properties


def _typed_number(text: str, type_name: str, forms: _NumberForms) -> Any:
    if type_name in forms:
        pattern, convert = forms[type_name]
        if number := re.match(pattern, text):
            # Python refuses to read an integer of thousands of digits.
            with suppress(ValueError):
                return convert(number[1])
    return text


def _untyped(text: str, quotes: str = "\"'") -> Any:
    """Read a value whose type only its spelling tells."""
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _is_quoted(text, quotes):
        return text[1:-1]
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return text


def _is_quoted(text: str, quotes: str) -> bool:
    return any(text.startswith(quote) and text.endswith(quote) for quote in quotes)


def _split_items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
