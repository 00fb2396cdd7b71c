"""Runs the tests that a row defines and does not call: functions, classes and unittest's cases."""

from __future__ import annotations

import os
import sys

from .verdicts import BROKEN, FAILED, describe, give

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PYTEST_OPTIONS = (
    "--noconftest --assert=plain --capture=no --tb=no -x -qq -p no:cacheprovider -p no:faulthandler "
    "-p no:threadexception"
)


class Tally:
    """How the collected tests went."""

    def __init__(self) -> None:
        self.passed = self.skipped = 0
        self.problem: tuple[bytes, str] | None = None


class Finished:
    """Records the test functions that the row has called itself. Their bodies run in `with finished(name)`."""

    def __init__(self, name: str = "", names: set[str] | None = None) -> None:
        self._name = name
        self.names = set() if names is None else names

    def __call__(self, name: str) -> Finished:
        return Finished(name, self.names)

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: type | None, *_: object) -> None:
        # One that failed runs again, since whatever called it may have swallowed the error.
        if cls is None:
            self.names.add(self._name)


def is_missing_module(error: BaseException) -> bool:
    """Whether the tests' own code has failed to import a module."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return isinstance(error, ModuleNotFoundError) and last is not None and last.tb_frame.f_code.co_filename == "tests"


def disarm_runners(names: list[str]) -> None:
    """Make `unittest.main` and `pytest.main` do nothing, since the tests are collected afterwards in any case."""
    if "unittest" in names:
        import unittest
        from types import SimpleNamespace

        unittest.main = lambda *_, **__: SimpleNamespace(result=unittest.TestResult())  # type: ignore[assignment]
    if "pytest" in names:
        import pytest

        pytest.main = lambda *_, **__: pytest.ExitCode.OK


def catch_printed_failures(names: list[str]) -> None:
    """Fail the program where Python would only print a failure: in a doctest, or in a thread."""
    if "doctest" in names:
        import doctest

        def fail(_runner: Any, _out: Any, _test: Any, example: Any, _result: Any) -> None:
            give(FAILED, f"A doctest failed: {example.source.strip()}")

        for method in ("report_failure", "report_unexpected_exception"):
            setattr(doctest.DocTestRunner, method, fail)
    if "threading" in names:
        import threading

        threading.excepthook = lambda failure: give(FAILED, describe(failure.exc_value or failure.exc_type()))


def wait_for_threads() -> None:
    """Wait for the tests' threads, as Python does before it exits."""
    if threading := sys.modules.get("threading"):
        # Joining each thread would wait forever for the idle workers of a pool.
        threading._shutdown()


def run_plainly(module: Any, names: list[str]) -> Tally:
    """Run tests that need nothing of pytest. The first error is raised."""
    tally = Tally()
    unittest = sys.modules.get("unittest")
    skip = unittest.SkipTest if unittest else ()
    cases = []
    for name in names:
        value = getattr(module, name)
        if unittest and isinstance(value, type) and issubclass(value, unittest.TestCase):
            cases.append(unittest.defaultTestLoader.loadTestsFromTestCase(value))
            continue
        for test in _plain_tests(name, value):
            try:
                _finish(test())
                tally.passed += 1
            except skip:
                tally.skipped += 1
    if unittest and cases:
        _run_cases(unittest, cases, tally)
    return tally


def _plain_tests(name: str, value: Any) -> list[Any]:
    if not isinstance(value, type):
        return [value] if callable(value) else []
    if not name.startswith("Test") or value.__init__ is not object.__init__:  # type: ignore[misc]
        return []
    tests = []
    for member in dir(value):
        if member.startswith("test") and callable(getattr(value, member)):
            tests.append(getattr(value(), member))
        elif member.startswith("Test"):
            tests += _plain_tests(member, getattr(value, member))
    return tests


def _finish(result: Any) -> None:
    """Run what a test has returned in place of running: a coroutine or a generator."""
    if type(result).__name__ == "coroutine":
        result = __import__("asyncio").run(result)
    elif type(result).__name__ == "generator":
        raise TypeError("a test must not yield")
    if result is False:
        raise AssertionError("the test returned False")


def _run_cases(unittest: Any, cases: list[Any], tally: Tally) -> None:
    class Result(unittest.TestResult):  # type: ignore[misc]
        def addSuccess(self, test: Any) -> None:  # noqa: N802
            tally.passed += 1

        def _exc_info_to_string(self, error: Any, test: Any) -> tuple[bytes, str]:
            return BROKEN if is_missing_module(error[1]) else FAILED, describe(error[1])

    result = Result()
    result.failfast = True
    unittest.TestSuite(cases).run(result)
    tally.skipped += len(result.skipped) + len(result.expectedFailures)
    if not result.wasSuccessful():
        problems = [problem for _, problem in result.errors + result.failures]
        tally.problem = problems[0] if problems else (FAILED, "A test that should fail has passed.")


def run_with_pytest(module: Any, names: list[str]) -> Tally:
    """Run tests with pytest. It reads no file, since the program could have written one."""
    import pytest
    from _pytest.config import main

    tally = Tally()

    class Module(pytest.Module):
        def _getobj(self) -> Any:
            return module

    class Plugin:
        def pytest_collection(self, session: Any) -> bool:
            collector = Module.from_parent(session, path=session.config.rootpath / "tests.py")
            session.items = list(session.genitems(collector))
            session.testscollected = len(session.items)
            return True

        @pytest.hookimpl(tryfirst=True)
        def pytest_pycollect_makeitem(self, collector: Any, name: str) -> list[Any] | None:
            return [] if isinstance(collector, Module) and name not in names else None

        @pytest.hookimpl(tryfirst=True)
        def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool:
            _finish(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}))
            return True

        def pytest_runtest_logreport(self, report: Any) -> None:
            tally.passed += report.when == "call" and report.passed
            tally.skipped += report.skipped

        def pytest_exception_interact(self, call: Any) -> None:
            error = call.excinfo.value
            if isinstance(error, pytest.FixtureLookupError):
                tally.problem = BROKEN, f"there is no fixture {error.argname!r}"
            elif not tally.problem:
                tally.problem = BROKEN if is_missing_module(error) else FAILED, describe(error)

    if names:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        folder = os.environ["HOME"]
        options = [*_PYTEST_OPTIONS.split(), "-c", os.devnull, "--rootdir", folder, "--basetemp", f"{folder}/pytest"]
        status = main(options, plugins=[Plugin()])
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and not tally.problem:
            tally.problem = FAILED, f"pytest ended with status {int(status)}."
    return tally
