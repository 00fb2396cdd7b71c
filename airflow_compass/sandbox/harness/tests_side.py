"""The process that runs the tests and gives the verdict. None of the program's code runs in it."""

from __future__ import annotations

import builtins
import os
import sys

from . import collecting
from .link import Link
from .operations import OPERATIONS
from .stand_ins import READABLE_SPECIALS, SPECIAL_METHODS
from .surroundings import Watcher
from .verdicts import BROKEN, ENDED, FAILED, NONE_RAN, PASSED, UNUSED, describe, give

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_CALLBACK_OPERATIONS = ("call", "special", "getattr", "setattr", "getitem", "vars", "copy", "deepcopy", "await")


class _ProgramExit(SystemExit):
    """The program called `sys.exit`. Unlike the tests' own call, that does not end them well."""


class TestsLink(Link):
    """Lets the program use the objects that the tests hand it, and nothing else."""

    def __init__(self, incoming: int, outgoing: int, namespace: dict[str, Any], program_pid: int) -> None:
        super().__init__(incoming, outgoing, namespace, is_tests=True)
        self._program_pid = program_pid
        self.watcher = Watcher(namespace)
        self.expects_stop_iteration = False
        self.request_count = 0

    def perform(self, operation: str, arguments: list[Any]) -> Any:
        target = arguments[0]
        if operation not in _CALLBACK_OPERATIONS or not self.codec.is_lent(target):
            raise TypeError(f"the program cannot use {operation} on an object of the tests")
        if operation in ("special", "getattr", "setattr") and not _is_open(operation, target, arguments[1]):
            raise AttributeError(f"the program cannot use {arguments[1]!r} of an object of the tests")
        if operation == "vars":
            return {name: value for name, value in vars(target).items() if _is_open("getattr", target, name)}
        return OPERATIONS[operation](*arguments)

    def screen(self, error: Any, operation: str, arguments: tuple[Any, ...]) -> BaseException:
        if isinstance(error, SystemExit):
            return _ProgramExit(*error.args)
        is_next = operation == "special" and arguments[1] == "__next__"
        if isinstance(error, StopIteration) and not is_next and not self.expects_stop_iteration:
            # It would quietly end a loop over the tests' cases.
            return RuntimeError("the program raised StopIteration")
        if not isinstance(error, BaseException):
            self.give_up(TypeError("not an error"))
        return error

    def surroundings(self) -> tuple[Any, ...] | None:
        self.request_count += 1
        return self.watcher.changes()

    def give_up(self, error: BaseException | None) -> NoReturn:
        if error is not None:
            give(FAILED, f"A value could not pass between the program and its tests: {type(error).__name__}: {error}")
        _, status = os.waitpid(self._program_pid, 0)
        give(ENDED, str(os.waitstatus_to_exitcode(status)))


def _is_open(operation: str, target: Any, name: Any) -> bool:
    """Whether the program may use an attribute of one of the tests' objects."""
    if type(name) is not str:
        return False
    if operation == "special":
        return name in SPECIAL_METHODS
    if operation == "getattr":
        return name in READABLE_SPECIALS or not name.startswith("_")
    return not name.startswith("_") and not isinstance(target, type) and not callable(getattr(target, name, None))


class _Fallback(dict[str, object]):
    """The tests' builtins. A name that is neither theirs nor a builtin is looked up in the program."""

    def __init__(self, modules: dict[str, tuple[str, list[str]]]) -> None:
        super().__init__(vars(builtins))
        self._modules = modules
        self.program: Any = None

    def __missing__(self, name: str) -> Any:
        if name in self._modules:
            # Some tests count on the program's imports. They get the real module.
            module_name, attributes = self._modules[name]
            module = __import__(module_name)
            if all(hasattr(module, attribute) for attribute in attributes):
                return self.setdefault(name, module)
        try:
            value = getattr(self.program, name)
        except AttributeError:
            raise KeyError(name) from None
        return self.setdefault(name, value) if callable(value) else value


class _ProgramModule(type(sys)):  # type: ignore[misc]
    """The program as a module, for tests that import it."""

    program: Any = None
    names: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return self.names
        return getattr(self.program, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.program, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.program, name)


def run_tests(job: dict[str, Any], incoming: int, outgoing: int, program_pid: int) -> NoReturn:
    """Run a job that `sandbox.python_jobs` has made, and give the verdict."""
    module = type(sys)("__main__")
    namespace = vars(module)
    namespace["__file__"] = os.path.abspath("tests.py")  # noqa: PTH100
    link = TestsLink(incoming, outgoing, namespace, program_pid)
    # Functions keep the builtins that they were defined with, so the row's helpers need these from the start.
    fallback = namespace["__builtins__"] = _Fallback(job["modules"])
    sys.modules["harness.launcher"], sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        exec(job["setup"], namespace)
    except BaseException as error:
        give(BROKEN, f"their setup fails with {describe(error)}")
    for code in job["helpers"]:
        try:
            exec(code, namespace)
        except Exception:
            # It needs something that only the program has, so it is left to the program.
            continue
    try:
        _start_program(job, link, namespace, fallback)
        requests_before = link.request_count
        problem = _run(job, module)
    except _ProgramExit as error:
        give(FAILED, f"It exited with {error.code!r} before its tests did.")
    except BaseException as error:
        give(BROKEN if collecting.is_missing_module(error) else FAILED, describe(error))
    if problem:
        give(*problem)
    is_used = link.request_count > requests_before or job["inspects_globals"]
    give(PASSED if is_used or not job["tests"] else UNUSED)


def _start_program(job: dict[str, Any], link: TestsLink, namespace: dict[str, Any], fallback: _Fallback) -> None:
    """Run the program in its process, and make its names known to the tests."""
    link.codec.shared_classes = job["shared_classes"]
    link.factory.tested_classes = job["tested_classes"]
    link.expects_stop_iteration = job["expects_stop_iteration"]
    link.watcher.patchable_modules, link.watcher.topics = job["patchable_modules"], job["topics"]
    for name in job["left_to_program"]:
        namespace.pop(name, None)
        fallback.pop(name, None)
    link.ask("define", job["definitions_before"], job["shared_classes"])
    variables = tuple((name, namespace[name]) for name in job["variables"] if name in namespace)
    program, reported_names = link.ask("run", variables, job["program"])
    if job["definitions_after"]:
        link.ask("define", job["definitions_after"], job["shared_classes"])
    names = {name for name in reported_names if type(name) is str}
    fallback.program = program
    # A task may be to write a function with the name of a builtin. Otherwise the tests keep the real ones.
    redefined = names.intersection(job["builtins"])
    if len(redefined) == 1 and not names.intersection(job["free_names"]):
        del fallback[redefined.pop()]
    exposed = tuple(name for name in job["words"] if name in names and name not in namespace and name not in fallback)
    _ProgramModule.program, _ProgramModule.names = (
        program,
        tuple(name for name in exposed if name not in job["modules"]),
    )
    for name in job["program_modules"]:
        sys.modules[name] = _ProgramModule(name)
    link.watcher.program_names = exposed
    namespace["__getattr__"] = lambda name: getattr(program if name in exposed else None, name)
    if job["inspects_globals"]:
        namespace.update({name: fallback[name] for name in exposed})


def _run(job: dict[str, Any], module: Any) -> tuple[bytes, str] | None:
    """Run the tests' own statements, and then the tests that they only define. Returns a verdict unless they pass."""
    namespace = vars(module)
    finished = namespace["__finished__"] = collecting.Finished()
    collecting.disarm_runners(job["runners"])
    collecting.catch_printed_failures(job["runners"])
    for code in job["tests"]:
        try:
            exec(code, namespace)
        except SystemExit as error:
            if isinstance(error, _ProgramExit) or error.code not in (None, 0):
                raise
    for name in job["checks"]:
        if name in namespace and name not in finished.names:
            if not job["candidate"]:
                return FAILED, "It defines no function to check."
            namespace[name](eval(job["candidate"], namespace))
    pending = [name for name in job["collected"] if name in namespace and name not in finished.names]
    run = collecting.run_with_pytest if job["needs_pytest"] else collecting.run_plainly
    tally = run(module, pending)
    if tally.problem:
        return tally.problem
    collecting.wait_for_threads()
    if tally.skipped and not tally.passed and not finished.names:
        return NONE_RAN, ""
    return None
