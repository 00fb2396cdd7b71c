"""The process in which a user's scorer runs. It imports little, so that it starts at once."""

import importlib
import inspect
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from airflow_compass.errors import InputError, describe_user_error, suggest
from airflow_compass.user_code import Worker, describe_bad_score, read_scores


def serve(connection: Connection) -> None:
    _Functions(connection).serve()


class _Functions(Worker):
    """Loads a user's functions and calls them. Only plain values go back, so the caller runs none of their code."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._loaded: dict[str, tuple[Callable[..., Any], str | None]] = {}

    def load(self, name: str, source: str | None, version: str) -> tuple[list[str | None], bool]:
        """Return the files that define the function, and whether it takes the reply."""
        location, _, function_name = name.rpartition(":")
        module = _import_module(location) if source is None else _run_source(source, location, version)
        function = getattr(module, function_name, None)
        if not callable(function):
            names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            hint = suggest(function_name, names)
            raise InputError(f"The scorer's {location} has no function {function_name!r}. {hint}")
        reply_parameter = _reply_parameter(function, name)
        self._loaded[name] = function, reply_parameter
        modules = dict.fromkeys([module, inspect.getmodule(function) or module])
        return [getattr(module, "__file__", None) for module in modules], reply_parameter is not None

    def call(self, name: str, arguments: tuple[Any, ...], reply: Any) -> dict[str, bool | float]:
        """Return the function's value for each metric."""
        function, reply_parameter = self._loaded[name]
        try:
            if reply_parameter is None:
                result = function(*arguments)
            elif reply_parameter:
                result = function(*arguments, **{reply_parameter: reply})
            else:
                result = function(*arguments, reply)
            if values := read_scores(result):
                return values
            problem = describe_bad_score(result)
        except BaseException as error:
            # pytest.fail and sys.exit raise no Exception.
            problem = f"raised {describe_user_error(error)}"
        raise InputError(f"The scorer {name} {problem}")


def _reply_parameter(function: Callable[..., Any], name: str) -> str | None:
    """Return the keyword by which a function takes the reply, "" if by position, or None if it takes none."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return None
    # Any other parameter with a default, such as a threshold, keeps its default.
    if "reply" in signature.parameters and _fits(signature, reply=None):
        return "reply"
    if _fits(signature):
        return None
    if _fits(signature, None):
        return ""
    raise InputError(
        f"The scorer {name} must take three arguments: (response, reference, row). A fourth, reply, is optional."
    )


def _fits(signature: inspect.Signature, *more: Any, **keywords: Any) -> bool:
    try:
        signature.bind("", "", {}, *more, **keywords)
    except TypeError:
        return False
    return True


def _run_source(source: str, file_name: str, version: str) -> ModuleType:
    # Dataclasses and pickle look a class's module up by name.
    module = sys.modules[f"compass_scorer_{version}"] = ModuleType(f"compass_scorer_{version}")
    try:
        exec(compile(source, file_name, "exec"), vars(module))
    except BaseException as error:
        raise InputError(
            f"The scorer {file_name} does not load: {describe_user_error(error)}. It runs alone, so it may import only "
            "installed packages; name a scorer with files of its own as module:function."
        ) from None
    return module


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except BaseException as error:
        raise InputError(f"The scorer's module {name!r} does not import: {type(error).__name__}: {error}") from None
