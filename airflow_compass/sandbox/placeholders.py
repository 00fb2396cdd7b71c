"""Programs that define what a row's tests call, and get it wrong. They show whether the tests check anything."""

import re
from dataclasses import replace

from airflow_compass.sandbox.programs import Program
from airflow_compass.sandbox.python_jobs import free_names

_CALLED = re.compile(r"(?<![\w.$])([A-Za-z_]\w*+)\(")
_COMMAND = re.compile(r"(?:^[ \t]*+|\$\(|`|\bif |! )([A-Za-z_]\w*+)(?![=(+\[])", re.M)
_SHELL_KEYWORDS = "if then else elif fi for in while until do done case esac function select time coproc"


def placeholder_program(empty: Program, result: str | None) -> Program:
    """Return the program with functions that all give `result`, which is text or nothing, in place of its code."""
    tests = "\n".join(empty.tests)
    asked = re.findall(r"^\w+", empty.entry_point or empty.candidate) or ["placeholder"]
    if empty.language == "python":
        lines = [f"def {name}(*_, **__): return {result!r}" for name in [*asked, *free_names(empty.tests)]]
    elif empty.language == "javascript":
        value = repr(result) if result else "undefined"
        lines = [f"globalThis.{name} ??= () => {value};" for name in dict.fromkeys(asked + _CALLED.findall(tests))]
    else:
        names = sorted({*asked, *_COMMAND.findall(tests)} - set(_SHELL_KEYWORDS.split()))
        body = f"echo {result}" if result else "return 1"
        lines = [f"type -t {name} ||\n{name}() {{ {body}; }}" for name in names]
    return replace(empty, parts=("\n".join(lines),), candidate=asked[0])
