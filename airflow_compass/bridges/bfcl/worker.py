"""Runs a model's calls on BFCL's classes, in the Python that has `bfcl-eval`: python worker.py SOCKET_FD

The package keeps its instances in globals, and some of its classes change shared constants. So each request brings the
episode's calls so far, and a forked process replays them from the start. Nothing stays behind, and nothing is shared.
"""

import inspect
import json
import os
import re
import resource
import signal
import socket
import sys
from functools import cache
from importlib import import_module, metadata
from typing import Any

PACKAGE_VERSION = "2026.3.23"
"""The release whose data equals the catalog's. In another, the classes may not fit the questions."""

_CLASSES = (
    "GorillaFileSystem",
    "MathAPI",
    "MessageAPI",
    "TicketAPI",
    "TradingBot",
    "TravelAPI",
    "TwitterAPI",
    "VehicleControlAPI",
)
_EVALUATION = "bfcl_eval.eval_checker.multi_turn_eval"
_MODEL_NAME = "model"
_CPU_SECONDS = 10
_MEMORY_BYTES = 2**29
_ERROR_PREFIX = "Error during execution: "
_FAILING_CALL = "refused_call()"

_Json = dict[str, Any]


def execute(task: _Json, earlier: list[_Json], calls: list[_Json]) -> _Json:
    """Return the result of each of `calls`, in the state that the earlier calls leave."""
    run_calls = import_module(f"{_EVALUATION}.multi_turn_utils").execute_multi_turn_func_call
    sources = [_as_source(call, task) for call in [*earlier, *calls]]
    is_long = "long_context" in task["id"]
    texts, _ = run_calls(sources, task["initial_config"], task["involved_classes"], _MODEL_NAME, task["id"], is_long)
    results = []
    for call, text in zip(calls, texts[len(earlier) :], strict=True):
        refusal = _refusal(call, task)
        content = _ERROR_PREFIX + refusal if refusal else text
        results.append({"content": content, "is_error": content.startswith((_ERROR_PREFIX, '{"error":'))})
    return {"results": results}


def check(task: _Json, turns: list[list[list[_Json]]], ground_truth: list[list[str]]) -> _Json:
    """Return the authors' verdict on an episode, which has a list of calls for each step of each turn."""
    checker = import_module(f"{_EVALUATION}.multi_turn_checker").multi_turn_checker
    sources = [[[_as_source(call, task) for call in step] for step in turn] for turn in turns]
    verdict = checker(sources, ground_truth, task, task["id"].rpartition("_")[0], _MODEL_NAME)
    return {"fault": None if verdict["valid"] else _describe_fault(verdict)}


def _as_source(call: _Json, task: _Json) -> str:
    """Write a call for the package, which passes it to `eval`. It holds a known name, identifiers and literals."""
    if _refusal(call, task):
        return _FAILING_CALL
    arguments = ",".join(f"{name}={value!r}" for name, value in call["arguments"].items())
    return f"{call['name']}({arguments})"


def _refusal(call: _Json, task: _Json) -> str | None:
    """Return why a call may not reach `eval`, in the words that Python has for that mistake."""
    if not any(call["name"] in _methods()[name] for name in task["involved_classes"]):
        return f"name {call['name']!r} is not defined"
    for name in call["arguments"]:
        if not name.isidentifier():
            return f"{call['name']}() got an unexpected keyword argument {name!r}"
    return None


def _describe_fault(verdict: _Json) -> str:
    message, details = verdict["error_message"], verdict["details"]
    if "differences" in details:
        turn, attributes = len(verdict["execution_result"]), ", ".join(details["differences"])
        return f"After turn {turn}, the state differs from the expected one in: {attributes}."
    # The package counts turns from 0.
    turn = int(re.findall(r"turn (\d+)", message)[-1]) + 1
    if "missing_items" in details:
        return f"By the end of turn {turn}, no call has given the expected result {details['missing_items'][0]:.200}."
    return f"It makes no call in turn {turn}, which needs one."


@cache
def _methods() -> dict[str, set[str]]:
    """Import the package, and return the public methods of each class."""
    installed = metadata.version("bfcl-eval")
    if installed != PACKAGE_VERSION:
        raise ImportError(f"it has bfcl-eval {installed}")
    import_module(f"{_EVALUATION}.multi_turn_checker")
    modules = import_module("bfcl_eval.constants.executable_backend_config").CLASS_FILE_PATH_MAPPING
    methods = {}
    for class_name in _CLASSES:
        functions = inspect.getmembers(getattr(import_module(modules[class_name]), class_name), inspect.isfunction)
        methods[class_name] = {name for name, _ in functions if not name.startswith("_")}
    return methods


def _answer(action: str, arguments: _Json) -> _Json:
    try:
        _methods()
    except ImportError as error:
        return {"error": str(error)}
    if action == "start":
        return {}
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with os.fdopen(writer, "w") as pipe:
                pipe.write(_answer_within_limits(action, arguments))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGXCPU:
        return {"error": f"the model's calls took more than {_CPU_SECONDS} seconds"}
    if status != 0 or not answer:
        return {"error": f"the process that ran the model's calls died (status {status})", "retryable": True}
    return dict(json.loads(answer))


def _answer_within_limits(action: str, arguments: _Json) -> str:
    # A model may ask the calculator for 9 to the power of a billion, or to multiply a string by as much.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS + 1))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        return json.dumps(execute(**arguments) if action == "execute" else check(**arguments))
    except Exception as error:
        return json.dumps({"error": f"{type(error).__name__}: {error}"})


def main() -> None:
    with socket.socket(fileno=int(sys.argv[-1])) as channel, channel.makefile("rb") as lines:
        for line in lines:
            request = json.loads(line)
            answer = _answer(request["action"], request["arguments"])
            channel.sendall(json.dumps({"id": request["id"], **answer}).encode() + b"\n")


if __name__ == "__main__":
    main()
