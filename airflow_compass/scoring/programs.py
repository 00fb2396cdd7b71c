"""From a reply to a program, whether it continues the prompt's code or gives a whole solution among prose."""

import ast
import re
import textwrap
import warnings
from collections.abc import Mapping
from typing import Any

from airflow_compass.sandbox import Language, Program

_FENCED = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)", re.S | re.M)
_TOP_LEVEL = re.compile(r"^(?=[^\s#)\]}])", re.M)
_OPENS_CODE = re.compile(r"^(?:(?:async )?def |class |import |from \S+ import |@\w)", re.M)
_DEFINES = {
    "python": r"^(?:(?:async )?def|class) +{0}\b|^{0} *=",
    "javascript": r"^(?:(?:async )?function|const|let|var) +{0}\b",
    "bash": r"^(?:function +{0}\b|{0} *\(\))",
}
_MOST_CUTS = 200


def program_for(reply: str, row: Mapping[str, Any], tests: str) -> tuple[str, Program] | None:
    """The reply's code, and the program that tests it. None if it holds no code."""
    language: Language = row.get("language") or "python"
    opening, name = row.get("prompt") or "", row.get("entry_point") or ""
    defines = re.compile(_DEFINES[language].format(re.escape(name) or r"\w+"), re.M)
    code = _code_in(reply.replace("\r\n", "\n"), defines)
    if not code.strip():
        return None
    if language != "python":
        return code, Program(language, _braced(code, opening, tests, defines))
    if name and re.search(r"^def check\(", tests, re.M) and not re.search(r"^check\(", tests, re.M):
        tests += f"\ncheck({name})\n"
    given = next((own for own in (opening, f"{opening}\n    pass\n") if _OPENS_CODE.search(own) and _parse(own)), "")
    is_body = re.match(r"\s*?^[ \t]+\S", code, re.M) and not defines.match(textwrap.dedent(code).lstrip())
    if given and (is_body or not defines.search(textwrap.dedent(code))):
        body = code if is_body else textwrap.indent(code, "    ")
        joined = opening + "\n" * (not opening.endswith("\n")) + body
        if not _parse(_definitions(joined, len(opening))) and re.match(r" ?\S", code):
            # The first line's indentation is easily lost in transit.
            joined = f"{opening.rstrip()}\n    {code.lstrip()}"
        parts = [_definitions(joined, len(opening))]
    else:
        code = textwrap.dedent(code)
        start = _OPENS_CODE.search(code)
        # Prose may come before the code.
        parts = [given, _definitions(code if not start or _parse(code[: start.start()]) else code[start.start() :], 0)]
    return code, Program("python", (row.get("setup") or "", *parts, tests))


def _code_in(reply: str, defines: re.Pattern[str]) -> str:
    before = re.split(r"(?m)^[ \t]*```", reply, maxsplit=1)[0]
    # A base model may close a fence that it never opened.
    if before != reply and (re.match(r"\s*?^ {2,}\S", before, re.M) or defines.search(before)):
        return before
    blocks: list[str] = _FENCED.findall(reply)
    defining = [at for at, block in enumerate(blocks) if defines.search(textwrap.dedent(block))]
    if not defining:
        return blocks[0] if blocks else reply
    # Helpers may stand in earlier blocks.
    helpers = [block for block in blocks[: defining[-1]] if _OPENS_CODE.match(block) and _parse(block)]
    return "\n".join([*helpers, textwrap.dedent(blocks[defining[-1]])])


def _definitions(code: str, keep: int) -> str:
    """The code without prose after it, and without the model's own trials, which are not the benchmark's tests."""
    cuts = [len(code), *reversed([line.start() for line in _TOP_LEVEL.finditer(code) if line.start() > keep])]
    for cut in cuts[:_MOST_CUTS]:
        if tree := _parse(code[:cut]):
            lines = code[:cut].split("\n")
            for node in tree.body:
                if _is_trial(node) and node.col_offset == 0:
                    lines[node.lineno - 1 : node.end_lineno] = [""] * len(lines[node.lineno - 1 : node.end_lineno])
            return "\n".join(lines)
    return code


def _is_trial(node: ast.stmt) -> bool:
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    if isinstance(node, ast.Expr):
        # A stray word such as [DONE] is an expression too.
        calls = any(isinstance(part, ast.Call) for part in ast.walk(node))
        return not calls or bool(names & {"print", "check", "doctest", "unittest"})
    return isinstance(node, ast.Assert) or (isinstance(node, ast.If) and "__name__" in names)


def _parse(code: str) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def _braced(code: str, opening: str, tests: str, defines: re.Pattern[str]) -> tuple[str, ...]:
    """The tests may begin by closing the function, which the reply may have closed already."""
    tests = re.sub(r"\A\s*\}", "", tests)
    if defines.search(code):
        last = list(defines.finditer(opening))[-1:]
        helpers = opening[: last[0].start()] if last and not _repeats(code, opening) else ""
        return helpers, code, tests
    closing = re.search(r"^\}", code, re.M)
    return opening + (code[: closing.end()] if closing else code + "\n}"), tests


def _repeats(code: str, opening: str) -> bool:
    """Whether the code declares again a helper of the prompt's, which JavaScript would refuse."""
    return any(re.search(rf"^\w+ +{name}\b", code, re.M) for name in re.findall(r"^const (\w+)", opening, re.M)[:-1])
