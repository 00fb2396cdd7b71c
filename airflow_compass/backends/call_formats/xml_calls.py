"""Readers of the formats that put each argument between tags. A value is bare text there, so its schema types it."""

import re
from collections.abc import Sequence
from typing import Any

from airflow_compass.backends.call_formats.base import Call, expect
from airflow_compass.backends.call_formats.typed_values import Schema, literal_or_text
from airflow_compass.records import Tool

_FUNCTION = re.compile(r"\s*<function=([^<>\s]+)>")
_PARAMETER = re.compile(
    # Models sometimes leave a parameter unclosed, which their servers accept.
    r"\s*<parameter=(?P<key>[^<>\n]+)>\n?(?P<value>(?:(?!<function=).)*?)\n?"
    r"(?:</parameter>|(?=<parameter=|</function>))",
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
    rf'\s*<{NAMESPACE}parameter name="(?P<key>[^"]+)"(?: string="(?P<type>true|false)")?>'
    rf"(?P<value>(?:(?!<{NAMESPACE}invoke ).)*?)</{NAMESPACE}parameter>",
    re.DOTALL,
)
_INVOKE_END = re.compile(rf"\s*(?=</{NAMESPACE}invoke>)")

_KIMI_NAME = re.compile(r'"([^"]+)"[^<]*<\|sep\|>')
_KIMI_ARGUMENT = re.compile(
    r'\s*<\|open\|>argument key="(?P<key>[^"]+)" type="(?P<type>\w+)"<\|sep\|>'
    r"(?P<value>(?:(?!<\|open\|>).)*?)<\|close\|>argument<\|sep\|>",
    re.DOTALL,
)
_KIMI_END = re.compile(r"\s*(?=<\|close\|>call)")

MINIMAX = re.escape("]<]minimax[>[")
_MINIMAX_OPENING = re.compile(rf"\s*{MINIMAX}<([^/<>][^<>]*)>")
_MINIMAX_CLOSING = re.compile(rf"(?P<text>(?:(?!{MINIMAX}).)*){MINIMAX}</(?P<name>[^<>]+)>", re.DOTALL)
_MINIMAX_END = re.compile(rf"\s*(?={MINIMAX}</invoke>)")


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


def read_kimi_k3(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read what follows `<|open|>call tool=`."""
    call, position = _read_call(text, position, tools, _KIMI_NAME, _KIMI_ARGUMENT, _KIMI_END)
    return [call], position


def read_minimax_m3(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read what follows `<invoke name=`, where each argument is an element that may hold further ones."""
    name = expect(_INVOKE_NAME, text, position)
    arguments, position = _read_elements(text, name.end(), Schema.of_tool(name[1], tools))
    return [Call(name[1], arguments)], expect(_MINIMAX_END, text, position).end()


def _read_call(
    text: str,
    position: int,
    tools: Sequence[Tool],
    opening: re.Pattern[str],
    argument: re.Pattern[str],
    closing: re.Pattern[str],
) -> tuple[Call, int]:
    name = expect(opening, text, position)
    parameters = Schema.of_tool(name[1], tools)
    arguments = {}
    position = name.end()
    while match := argument.match(text, position):
        key, value = match["key"].strip(), match["value"]
        # DeepSeek says whether a value is a string, and Kimi names its type.
        if stated_type := match.groupdict().get("type"):
            arguments[key] = value if stated_type in ("true", "string") else literal_or_text(value)
        else:
            arguments[key] = parameters.of_property(key).read(value)
        position = match.end()
    return Call(name[1], arguments), expect(closing, text, position).end()


def _read_elements(text: str, position: int, schema: Schema) -> tuple[Any, int]:
    """Read MiniMax's elements into a list or an object, whichever the schema asks for."""
    children: list[tuple[str, Any]] = []
    types = schema.types
    is_list = "array" in types
    while opening := _MINIMAX_OPENING.match(text, position):
        name = opening[1]
        is_list = name == "item" and (is_list or "object" not in types)
        child = schema.of_items() if is_list else schema.of_property(name)
        value, position = _read_elements(text, opening.end(), child)
        closing = expect(_MINIMAX_CLOSING, text, position)
        written = closing["text"]
        if closing["name"] != name or (value and written.strip()):
            raise ValueError(f"{name} is not closed.")
        # An empty list and an empty object are both written as nothing.
        is_container = bool(value) or (not written.strip() and bool(child.types & {"array", "object"}))
        children.append((name, value if is_container else child.read(written)))
        position = closing.end()
    return [value for _, value in children] if is_list else dict(children), position
