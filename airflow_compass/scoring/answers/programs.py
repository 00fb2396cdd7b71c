"""Making a program of a reply, whether it continues the prompt's code or gives a whole solution among prose."""

import ast
import re
import textwrap
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from airflow_compass.sandbox import Language, Program

_FENCED = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)", re.S | re.M)
_TOP_LEVEL = re.compile(r"^(?=[^\s#)\]}])", re.M)
_OPENS_CODE = re.compile(r"^(?:(?:async )?def |class |import |from \S+ import |@\w)", re.M)
_DEFINITIONS = {
    "python": r"^(?:(?:async )?def|class) +{0}\b|^{0} *=",
    "javascript": r"^(?:(?:async )?function|const|let|var) +{0}\b",
    "bash": r"^(?:function +{0}\b|{0} *\(\))",
}
_MOST_CUTS = 200


class Solution(NamedTuple):
    """The code that was read from a reply, and the program that tests it."""

    code: str
    program: Program


def extract_solution(reply: str, row: Mapping[str, Any], tests: str) -> Solution | None:
    """Join the reply's code to the row's `prompt` and to the tests. Returns None if the reply holds no code."""
    language: Language = row.get("language") or "python"
    prompt, entry_point = row.get("prompt") or "", row.get("entry_point") or ""
    definition = re.compile(_DEFINITIONS[language].format(re.escape(entry_point) or r"\w+"), re.M)
    code = _extract_code(reply.replace("\r\n", "\n"), definition)
    if not code.strip():
        return None
    if language != "python":
        return Solution(code, Program(language, _parts_with_braces(code, prompt, tests, definition)))
    if entry_point and re.search(r"^def check\(", tests, re.M) and not re.search(r"^check\(", tests, re.M):
        tests += f"\ncheck({entry_point})\n"
    prompt_code = _prompt_as_code(prompt)
    if prompt_code and _is_function_body(code, definition):
        parts = [_complete_prompt(prompt, code, definition)]
    else:
        code = textwrap.dedent(code)
        parts = [prompt_code, _keep_definitions(_without_leading_prose(code))]
    return Solution(code, Program("python", (row.get("setup") or "", *parts, tests)))


def _extract_code(reply: str, definition: re.Pattern[str]) -> str:
    """Return the last fenced block that defines the entry point, or else the first block, or else the whole reply."""
    before_fence = re.split(r"(?m)^[ \t]*```", reply, maxsplit=1)[0]
    # A base model may close a fence that it never opened.
    if before_fence != reply and (re.match(r"\s*?^ {2,}\S", before_fence, re.M) or definition.search(before_fence)):
        return before_fence
    blocks: list[str] = _FENCED.findall(reply)
    defining_indexes = [index for index, block in enumerate(blocks) if definition.search(textwrap.dedent(block))]
    if not defining_indexes:
        return blocks[0] if blocks else reply
    last = defining_indexes[-1]
    helpers = [block for block in blocks[:last] if _OPENS_CODE.match(block) and _parse(block)]
    return "\n".join([*helpers, textwrap.dedent(blocks[last])])


def _prompt_as_code(prompt: str) -> str:
    """Return the prompt in a form that Python can run, or nothing if the prompt is prose."""
    for code in (prompt, f"{prompt}\n    pass\n"):
        if _OPENS_CODE.search(code) and _parse(code):
            return code
    return ""


def _is_function_body(code: str, definition: re.Pattern[str]) -> bool:
    return _is_indented_body(code, definition) or not definition.search(textwrap.dedent(code))


def _is_indented_body(code: str, definition: re.Pattern[str]) -> bool:
    return bool(re.match(r"\s*?^[ \t]+\S", code, re.M)) and not definition.match(textwrap.dedent(code).lstrip())


def _complete_prompt(prompt: str, code: str, definition: re.Pattern[str]) -> str:
    """Append a function's body to the prompt that opens the function."""
    body = code if _is_indented_body(code, definition) else textwrap.indent(code, "    ")
    joined = prompt + body if prompt.endswith("\n") else f"{prompt}\n{body}"
    if not _parse(_keep_definitions(joined, len(prompt))) and re.match(r" ?\S", code):
        # The first line's indentation is easily lost in transit.
        joined = f"{prompt.rstrip()}\n    {code.lstrip()}"
    return _keep_definitions(joined, len(prompt))


def _without_leading_prose(code: str) -> str:
    start = _OPENS_CODE.search(code)
    if start and not _parse(code[: start.start()]):
        return code[start.start() :]
    return code


def _keep_definitions(code: str, prompt_length: int = 0) -> str:
    """Drop prose after the code, and the model's trials of its code, which are not the benchmark's tests."""
    statement_starts = [line.start() for line in _TOP_LEVEL.finditer(code) if line.start() > prompt_length]
    cuts = [len(code), *reversed(statement_starts)]
    for cut in cuts[:_MOST_CUTS]:
        if tree := _parse(code[:cut]):
            lines = code[:cut].split("\n")
            for node in tree.body:
                if _is_trial(node) and node.col_offset == 0:
                    # Blank lines keep the later nodes' line numbers right.
                    span = slice(node.lineno - 1, node.end_lineno)
                    lines[span] = [""] * len(lines[span])
            return "\n".join(lines)
    return code


def _is_trial(node: ast.stmt) -> bool:
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    if isinstance(node, ast.Expr):
        # A stray word such as [DONE] is an expression too.
        has_call = any(isinstance(part, ast.Call) for part in ast.walk(node))
        return not has_call or bool(names & {"print", "check", "doctest", "unittest"})
    return isinstance(node, ast.Assert) or (isinstance(node, ast.If) and "__name__" in names)


def _parse(code: str) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def _parts_with_braces(code: str, prompt: str, tests: str, definition: re.Pattern[str]) -> tuple[str, ...]:
    """Return a program's parts, in a language whose functions end with a brace."""
    # The tests may begin by closing the function, which the reply may have closed already.
    tests = re.sub(r"\A\s*\}", "", tests)
    if not definition.search(code):
        closing_brace = re.search(r"^\}", code, re.M)
        body = code[: closing_brace.end()] if closing_brace else code + "\n}"
        return prompt + body, tests
    prompt_definitions = list(definition.finditer(prompt))
    if prompt_definitions and not _redeclares_helper(code, prompt):
        return prompt[: prompt_definitions[-1].start()], code, tests
    return "", code, tests


def _redeclares_helper(code: str, prompt: str) -> bool:
    """Whether the code declares one of the prompt's helpers again, which JavaScript would refuse."""
    helper_names = re.findall(r"^const (\w+)", prompt, re.M)[:-1]
    return any(re.search(rf"^\w+ +{name}\b", code, re.M) for name in helper_names)
