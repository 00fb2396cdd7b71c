"""A user's own scorer: function(response, reference, row)."""

import copy
import importlib
import inspect
import numbers
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from tokenize import open as open_source
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, no_such_file, suggest
from airflow_compass.records import PlannedScorer
from airflow_compass.scoring.base import Attempt, Score, Scorer

DEFAULT_METRIC = "score"


def plan_function(reference: str, where: str) -> PlannedScorer:
    """A file's text goes into the plan. A module must be installed, unchanged, wherever scoring runs."""
    home, _, name = reference.rpartition(":")
    if home.endswith(".py"):
        try:
            with open_source(home) as file:
                source = file.read()
        except FileNotFoundError:
            raise no_such_file(f"{where}: the scorer", home) from None
        except (OSError, SyntaxError, UnicodeError) as error:
            raise InputError(f"{where}: cannot read the scorer {home}: {error}") from None
        planned = PlannedScorer(name=f"{Path(home).name}:{name}", version=digest(source, name), source=source)
    else:
        planned = PlannedScorer(name=reference, version=_module_version(reference))
    try:
        inspect.signature(_load(planned)).bind("", "", {})
    except TypeError:
        raise InputError(f"{where}: {reference} must take three arguments: (response, reference, row).") from None
    return planned


class FunctionScorer(Scorer):
    declared_metrics = ()
    reads_row = True
    needs_reference = False

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self._name = planned.name
        if planned.source is None and _module_version(planned.name) != planned.version:
            raise InputError(f"The scorer {planned.name} has changed since this run was planned. Plan it again.")
        self._function = _load(planned)

    def score(self, attempt: Attempt) -> Score:
        # Copied, since a function that changed them would change the next repeat's verdict.
        reference, row = copy.deepcopy((attempt.sample.reference, attempt.sample.row))
        try:
            result = self._function(attempt.reply.text, reference, row)
        except (Exception, SystemExit) as error:
            return Score(error=f"The scorer {self._name} raised {_describe(error)}")
        values = dict(result) if isinstance(result, Mapping) else {DEFAULT_METRIC: result}
        if not values or not all(isinstance(name, str) and _is_score(value) for name, value in values.items()):
            return Score(
                error=f"The scorer {self._name} returned {result!r:.200}. "
                "It must return a bool, a number from 0 to 1, or a dict of them."
            )
        graded = not _is_bool(next(iter(values.values())))
        return Score(values={name: float(value) for name, value in values.items()}, graded=graded)


def _is_bool(value: object) -> bool:
    # NumPy's bool is neither Python's nor a number.
    return type(value).__name__ in ("bool", "bool_")


def _is_score(value: Any) -> bool:
    return _is_bool(value) or (isinstance(value, numbers.Real) and 0 <= float(value) <= 1)


def _load(planned: PlannedScorer) -> Callable[..., Any]:
    home, _, name = planned.name.rpartition(":")
    module = _import(home) if planned.source is None else _execute(home, planned)
    function = getattr(module, name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"The scorer's {home} has no function {name!r}. {suggest(name, known)}")
    return function  # type: ignore[no-any-return]


def _execute(file_name: str, planned: PlannedScorer) -> types.ModuleType:
    module = types.ModuleType(f"compass_scorer_{planned.version}")
    # Dataclasses and pickle look a class's module up by name.
    sys.modules[module.__name__] = module
    try:
        exec(compile(planned.source or "", file_name, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The scorer {file_name} does not load: {_describe(error)}. It runs alone, so it may import only "
            "installed packages; name a scorer with files of its own as module:function."
        ) from None
    return module


def _import(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"The scorer's module {name!r} does not import: {type(error).__name__}: {error}") from None


def _module_version(reference: str) -> str:
    home, _, name = reference.rpartition(":")
    module = _import(home)
    # A package often only re-exports the function.
    modules = dict.fromkeys((module, inspect.getmodule(getattr(module, name, None)) or module))
    try:
        return digest(*(Path(inspect.getfile(module)).read_bytes().hex() for module in modules), name)
    except (OSError, TypeError):
        raise InputError(f"The scorer {reference} has no source file, so a change to it could not be seen.") from None


def _describe(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if isinstance(error, SyntaxError) else f" ({Path(frame.filename).name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{place}"
