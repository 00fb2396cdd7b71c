"""A user's own scorer: function(response, reference, row)."""

import copy
import importlib
import inspect
import numbers
import sys
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, describe_user_error, no_such_file, suggest
from airflow_compass.records import PlannedScorer
from airflow_compass.scoring.base import Attempt, Score, Scorer

DEFAULT_METRIC = "score"
"""The name of the metric of a function that returns a single value."""


def plan_function(target: str, where: str) -> PlannedScorer:
    """Pin a `file.py:function` or a `module:function`, and check that it can be called.

    A file's text goes into the plan. A module must be installed, unchanged, wherever scoring runs.
    """
    location, _, function_name = target.rpartition(":")
    if location.endswith(".py"):
        source = _read_source(location, where)
        name = f"{Path(location).name}:{function_name}"
        planned = PlannedScorer(name=name, version=digest(source, function_name), source=source)
    else:
        planned = PlannedScorer(name=target, version=_module_version(target))
    try:
        inspect.signature(_load_function(planned)).bind("", "", {})
    except TypeError:
        raise InputError(f"{where}: {target} must take three arguments: (response, reference, row).") from None
    return planned


class FunctionScorer(Scorer):
    """Calls a user's function. Its metrics are not declared, and show only in what it returns."""

    declared_metrics = ()
    reads_row = True
    needs_reference = False

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self._name = planned.name
        if planned.source is None and _module_version(planned.name) != planned.version:
            raise InputError(f"The scorer {planned.name} has changed since this run was planned. Plan it again.")
        self._function = _load_function(planned)

    def score(self, attempt: Attempt) -> Score:
        # Copied, since a function that changed them would change the next repeat's verdict.
        reference, row = copy.deepcopy((attempt.sample.reference, attempt.sample.row))
        try:
            result = self._function(attempt.reply.text, reference, row)
        except (Exception, SystemExit) as error:
            return Score(error=f"The scorer {self._name} raised {describe_user_error(error)}")
        values = dict(result) if isinstance(result, Mapping) else {DEFAULT_METRIC: result}
        if not values or not all(isinstance(name, str) and is_share(value) for name, value in values.items()):
            return Score(
                error=f"The scorer {self._name} returned {result!r:.200}. "
                "It must return a bool, a number from 0 to 1, or a dict of them."
            )
        primary = next(iter(values.values()))
        return Score(values={name: float(value) for name, value in values.items()}, graded=not _is_bool(primary))


def is_share(value: Any) -> bool:
    """Whether a value that a user's code returned is a bool or a number from 0 to 1."""
    return _is_bool(value) or (isinstance(value, numbers.Real) and 0 <= float(value) <= 1)


def _is_bool(value: object) -> bool:
    # NumPy's bool is neither Python's nor a number.
    return type(value).__name__ in ("bool", "bool_")


def _read_source(path: str, where: str) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except FileNotFoundError:
        raise no_such_file(f"{where}: the scorer", path) from None
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"{where}: cannot read the scorer {path}: {error}") from None


def _load_function(planned: PlannedScorer) -> Callable[..., Any]:
    location, _, function_name = planned.name.rpartition(":")
    if planned.source is None:
        module = _import_module(location)
    else:
        module = _run_source(planned.source, file_name=location, module_name=f"compass_scorer_{planned.version}")
    function: Callable[..., Any] | None = getattr(module, function_name, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"The scorer's {location} has no function {function_name!r}. {suggest(function_name, names)}")
    return function


def _run_source(source: str, *, file_name: str, module_name: str) -> ModuleType:
    # Dataclasses and pickle look a class's module up by name.
    module = sys.modules[module_name] = ModuleType(module_name)
    try:
        exec(compile(source, file_name, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The scorer {file_name} does not load: {describe_user_error(error)}. It runs alone, so it may import only "
            "installed packages; name a scorer with files of its own as module:function."
        ) from None
    return module


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"The scorer's module {name!r} does not import: {type(error).__name__}: {error}") from None


def _module_version(target: str) -> str:
    """Digest the named module's file, and that of the module which defines the function, if that is another."""
    module_name, _, function_name = target.rpartition(":")
    modules = [_import_module(module_name)]
    defining_module = inspect.getmodule(getattr(modules[0], function_name, None))
    if defining_module and defining_module not in modules:
        modules.append(defining_module)
    try:
        return digest(*(Path(inspect.getfile(module)).read_bytes().hex() for module in modules), function_name)
    except (OSError, TypeError):
        raise InputError(f"The scorer {target} has no source file, so a change to it could not be seen.") from None
