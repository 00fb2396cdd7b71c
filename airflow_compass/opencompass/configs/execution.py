"""Executing a config file. It gets an import function of its own, so neither OpenCompass nor MMEngine is needed."""

import builtins
import contextlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from airflow_compass.errors import CompassError, InputError, no_such_file, suggest
from airflow_compass.opencompass.configs.bundled import bundled_variables
from airflow_compass.opencompass.configs.values import ImportedName, with_attribute_dicts
from airflow_compass.redaction import redact

_BUNDLED_PACKAGE = "opencompass.configs."
_BUNDLED_FOLDERS = ("datasets", "dataset_collections", "models", "summarizers")


class _ConfigLineError(InputError):
    """An error that names its file and line already, so the configs that import that file pass it on as it is."""


def execute_config(path: Path, imported_by: Sequence[Path] = ()) -> dict[str, Any]:
    """Run a config and return its variables. `imported_by` is the chain of configs that led to it."""
    try:
        source = path.read_bytes()
    except FileNotFoundError:
        raise no_such_file("The config", path) from None
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    try:
        code = compile(source, str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        # The error's own text quotes the line, which may hold a key.
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise _ConfigLineError(f"{path}{line}: not valid Python in UTF-8: {error.args[0]}.") from None

    variables: dict[str, Any] = {
        "__builtins__": vars(builtins) | {"__import__": _ConfigImporter(path, imported_by)},
        "__file__": str(path),
        "__name__": path.stem,
    }
    try:
        exec(code, variables)
    except _ConfigLineError:
        raise
    except (Exception, SystemExit) as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is variables]
        problem = str(error) if isinstance(error, CompassError) else f"{type(error).__name__}: {error}"
        raise _ConfigLineError(redact(f"{path}, line {lines[-1]}: {problem}")) from None
    return {name: value for name, value in variables.items() if not name.startswith("__")}


class _ConfigImporter:
    """Takes the place of `__import__` in one config.

    The standard library is really imported. Inside `with read_base():`, an import runs another config. Anything else
    gives an `ImportedName`.
    """

    def __init__(self, path: Path, imported_by: Sequence[Path]) -> None:
        self._path = path
        self._chain = [*imported_by, path.resolve()]
        self._inside_read_base = False

    def __call__(
        self, name: str, _globals: Any = None, _locals: Any = None, names: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        package = name.partition(".")[0]
        if not level and package in sys.stdlib_module_names:
            return builtins.__import__(name, fromlist=names or ())
        if self._inside_read_base and names:
            return _make_module(name, self._import_config(name, names, level))
        if level or name.startswith(_BUNDLED_PACKAGE):
            raise InputError("another config is imported only by `from ... import ...` inside `with read_base():`.")
        if names and "*" in names:
            raise InputError(f"`from {name} import *` works only inside `with read_base():`. Name what you need.")
        module = ImportedName(name if names else package)
        if package == "mmengine":
            vars(module).update(read_base=self._read_base, config=_make_module(name, {"read_base": self._read_base}))
        return module

    @contextlib.contextmanager
    def _read_base(self) -> Iterator[None]:
        self._inside_read_base = True
        try:
            yield
        finally:
            self._inside_read_base = False

    def _import_config(self, module: str, names: Sequence[str], level: int) -> dict[str, Any]:
        variables = self._variables_of(module, names, level)
        for name in names:
            if name != "*" and name not in variables:
                raise InputError(f"{module} has no variable {name!r}. {suggest(name, variables)}")
        return {name: with_attribute_dicts(value) for name, value in variables.items()}

    def _variables_of(self, module: str, names: Sequence[str], level: int) -> dict[str, Any]:
        """Run the user's file that the import names, or else stand in for a config that comes with OpenCompass."""
        *folders, stem = module.split(".")
        candidates = [root.joinpath(*folders, f"{stem}.py") for root in self._search_roots(level)]
        is_bundled = not level and module.startswith(_BUNDLED_PACKAGE)
        file = None if is_bundled else next((candidate for candidate in candidates if candidate.is_file()), None)
        if file:
            if file.resolve() in self._chain:
                raise InputError(f"{file} imports itself, through read_base().")
            return execute_config(file.resolve(), self._chain)
        # A config that stood in OpenCompass's own folder names the bundled ones by a relative path.
        if is_bundled or level:
            for folder in folders:
                if folder in _BUNDLED_FOLDERS:
                    return bundled_variables(folder, stem, names)
        raise no_such_file(f"The config {module}", candidates[0])

    def _search_roots(self, level: int) -> list[Path]:
        """Return the folders in which an import with this many leading dots starts."""
        if level == 0:
            return [Path(folder) for folder in (".", *sys.path)]
        return [self._path.parent / ("../" * (level - 1))]


def _make_module(name: str, variables: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    # Unlike Python's, MMEngine's * also brings the names that start with an underscore.
    vars(module).update(variables, __all__=list(variables))
    return module
