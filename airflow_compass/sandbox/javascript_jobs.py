"""Works out what the harness must do to run a row's JavaScript tests apart from the program."""

import json
import re

from airflow_compass.sandbox.programs import BrokenTestsError, Program

_DEFINITION = re.compile(r"^(?:(?:async )?function\*?|const|let|var|class) +([\w$]+)", re.M)
_TEST_FUNCTION = re.compile(r"^(?:(?:async )?function|const) +(test\w*|check)(?= ?\(| = (?:async|\(|func))", re.M)


def javascript_job(program: Program) -> bytes:
    """Return the job for `harness/javascript.js`. Raises `BrokenTestsError` if the tests cannot run."""
    tests = "\n".join(program.tests)
    if re.search(r"(?<![\w.])expect\(", tests) and not re.search(r"\bexpect\b(?!\()|function expect", tests):
        raise BrokenTestsError("they use Jest's `expect`, which is not available. Use `assert` or `node:test`")
    candidate = program.entry_point or program.candidate
    # Each test of a list sees the names of those before it, and may declare them anew.
    nested = "".join(f"{{{test}\n{missing_calls(test, tests, candidate)};" for test in program.tests)
    # The prompt ends by opening the function that is asked for. What comes before are its helpers.
    definitions = list(_DEFINITION.finditer(program.prompt))
    helpers = program.prompt[: definitions[-1].start()] if definitions else ""
    is_needed = any(re.search(rf"\b{re.escape(name)}\(", tests) for name in _DEFINITION.findall(helpers))
    job = {
        "program": "\n".join(program.parts),
        "tests": nested + "}" * len(program.tests),
        "helpers": helpers if is_needed else "",
        "entryPoint": program.entry_point,
    }
    return json.dumps(job).encode()


def missing_calls(test: str, all_tests: str, candidate: str) -> str:
    """Return calls of the functions that a test defines and that nothing mentions again."""
    calls = ""
    for name in _TEST_FUNCTION.findall(test):
        if len(re.findall(rf"\b{name}\b", all_tests)) == _TEST_FUNCTION.findall(all_tests).count(name):
            calls += f";await {name}({candidate if name == 'check' else ''});"
    return calls
