"""Readers of the formats that put each argument between tags. A value is bare text there, so its schema types it."""

import re
from collections.abc import Sequence
from typing import Any

from airflow_compass.backends.call_formats.base import Call, expect
from airflow_compass.backends.call_formats.literal_calls import parse_literal
from airflow_compass.records import Tool

_FUNCTION = re.compile(r"\s*<function=([^<>\s]+)>")
_PARAMETER = re.compile(
    # Models sometimes leave a parameter unclosed, which their servers accept.
    r"\s*<parameter=(?P<key>[^<>\n]+)>\n?(?P<value>.*?)\n?(?:</parameter>|(?=<parameter=|</function>))",
    re.DOTALL,
)
_FUNCTION_END = re.compile(r"\s*</function>")

_GLM_NAME = re.compile(r"\s*([\w.-]+)")
_GLM_ARGUMENT = re.compile(
    r"\s*<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>(?P<value>(?:(?!<arg_key>).)*?)</arg_value>", re.DOTALL
)
# Only this tag shows that no further argument was to come.
_GLM_END = re.compile(r"\s*(?=</tool_call>)")

NAMESPACE = r"(?:｜DSML｜ ?|\w+:)?"
_INVOKE_NAME = re.compile(r'"([^"<>]+)">')
_INVOKE_PARAMETER = re.compile(
    rf'\s*<{NAMESPACE}parameter name="(?P<key>[^"]+)"(?: string="(?P<is_string>true|false)")?>'
    rf"(?P<value>(?:(?!<{NAMESPACE}invoke ).)*?)</{NAMESPACE}parameter>",
    re.DOTALL,
)
_INVOKE_END = re.compile(rf"\s*(?=</{NAMESPACE}invoke>)")

_TYPE_NAMES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def read_function(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read calls such as `<function=search><parameter=query>Lima</parameter></function>`."""
    calls: list[Call] = []
    while not calls or _FUNCTION.match(text, position):
        call, position = _read_call(text, position, tools, _FUNCTION, _PARAMETER, _FUNCTION_END)
        calls.append(call)
    return calls, position


def read_glm(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read a call such as `search<arg_key>query</arg_key><arg_value>Lima</arg_value>`."""
    call, position = _read_call(text, position, tools, _GLM_NAME, _GLM_ARGUMENT, _GLM_END)
    return [call], position


def read_invoke(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read what follows `<invoke name=`, such as `"search"><parameter name="query">Lima</parameter>`."""
    call, position = _read_call(text, position, tools, _INVOKE_NAME, _INVOKE_PARAMETER, _INVOKE_END)
    return [call], position


def _read_call(
    text: str,
    position: int,
    tools: Sequence[Tool],
    opening: re.Pattern[str],
    argument: re.Pattern[str],
    closing: re.Pattern[str],
) -> tuple[Call, int]:
    name = expect(opening, text, position)
    parameters = next((tool["parameters"] for tool in tools if tool["name"] == name[1]), {})
    arguments = {}
    position = name.end()
    while match := argument.match(text, position):
        key, value = match["key"].strip(), match["value"]
        if is_string := match.groupdict().get("is_string"):
            arguments[key] = value if is_string == "true" else _typed(value, set())
        else:
            schema = _child(_child(parameters, "properties"), key)
            arguments[key] = _typed(value, _allowed_types(schema, parameters))
        position = match.end()
    return Call(name[1], arguments), expect(closing, text, position).end()


def _typed(written: str, types: set[str]) -> Any:
    """Return the value that a text stands for. It stays text if it is none of the other types that are allowed."""
    if types == {"string"}:
        return written
    try:
        value = parse_literal(written)
    except ValueError:
        return written
    if "string" in types and not types & _TYPE_NAMES.get(type(value), set()):
        return written
    return value


def _allowed_types(schema: Any, root: dict[str, Any], followed: tuple[str, ...] = ()) -> set[str]:
    """Return the JSON types that a schema names, or an empty set if it names none."""
    if not isinstance(schema, dict):
        return set()
    declared = schema.get("type")
    types = {name for name in (declared if isinstance(declared, list) else [declared]) if isinstance(name, str)}
    for value in [schema["const"]] if "const" in schema else schema.get("enum") or ():
        types |= _TYPE_NAMES.get(type(value), {"string"})
    if types and schema.get("nullable"):
        types.add("null")
    for key in ("anyOf", "oneOf", "allOf"):
        for alternative in schema.get(key) or ():
            types |= _allowed_types(alternative, root, followed)
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference not in followed:
        target: Any = root
        for key in reference.split("/")[1:]:
            target = _child(target, key)
        types |= _allowed_types(target, root, (*followed, reference))
    return types


def _child(schema: Any, key: str) -> Any:
    return schema.get(key) if isinstance(schema, dict) else None
