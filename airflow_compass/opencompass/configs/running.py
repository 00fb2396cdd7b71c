"""Running a config file. It has an import function of its own, so neither OpenCompass nor MMEngine is needed."""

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
from airflow_compass.opencompass.configs.values import Imported, inherited
from airflow_compass.redaction import redact

_BUNDLED = "opencompass.configs."
_KINDS = ("datasets", "dataset_collections", "models", "summarizers")


class _PlacedError(InputError):
    """It already names its file and line."""


def run_config(path: Path, importers: Sequence[Path] = ()) -> dict[str, Any]:
    """The file's variables."""
    try:
        source = path.read_bytes()
    except FileNotFoundError:
        raise no_such_file("The config", path) from None
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    own = vars(builtins) | {"__import__": _Importer(path, importers)}
    variables: dict[str, Any] = {"__builtins__": own, "__file__": str(path), "__name__": path.stem}
    try:
        code = compile(source, str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        # The error's own text quotes the line, which may hold a key.
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise _PlacedError(f"{path}{line}: not valid Python in UTF-8: {error.args[0]}.") from None
    try:
        exec(code, variables)
    except _PlacedError:
        raise
    except (Exception, SystemExit) as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is variables]
        problem = str(error) if isinstance(error, CompassError) else f"{type(error).__name__}: {error}"
        raise _PlacedError(redact(f"{path}, line {lines[-1]}: {problem}")) from None
    return {name: value for name, value in variables.items() if not name.startswith("__")}


class _Importer:
    def __init__(self, path: Path, importers: Sequence[Path]) -> None:
        self._path, self._chain = path, [*importers, path.resolve()]
        self._reading_base = False

    def __call__(
        self, name: str, _globals: Any = None, _locals: Any = None, names: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        package = name.partition(".")[0]
        if not level and package in sys.stdlib_module_names:
            return builtins.__import__(name, fromlist=names or ())
        if self._reading_base and names:
            return _module(name, self._base(name, names, level))
        if level or name.startswith(_BUNDLED):
            raise InputError("another config is imported only by `from ... import ...` inside `with read_base():`.")
        if names and "*" in names:
            raise InputError(f"`from {name} import *` works only inside `with read_base():`. Name what you need.")
        module = Imported(name if names else package)
        if package == "mmengine":
            vars(module).update(read_base=self._read_base, config=_module(name, {"read_base": self._read_base}))
        return module

    @contextlib.contextmanager
    def _read_base(self) -> Iterator[None]:
        self._reading_base = True
        try:
            yield
        finally:
            self._reading_base = False

    def _base(self, name: str, names: Sequence[str], level: int) -> dict[str, Any]:
        parts = name.split(".")
        roots = [self._path.parent.joinpath(*[".."] * (level - 1))] if level else map(Path, [".", *sys.path])
        files = [root.joinpath(*parts[:-1], f"{parts[-1]}.py") for root in roots]
        is_bundled = not level and name.startswith(_BUNDLED)
        if not is_bundled and (file := next((own for own in files if own.is_file()), None)):
            if file.resolve() in self._chain:
                raise InputError(f"{file} imports itself, through read_base().")
            variables = run_config(file.resolve(), self._chain)
        # A config that stood in OpenCompass's own folder names the bundled ones by a relative path.
        elif (is_bundled or level) and (kind := next((part for part in parts[:-1] if part in _KINDS), None)):
            variables = bundled_variables(kind, parts[-1], names)
        else:
            raise no_such_file(f"The config {name}", files[0])
        for wanted in names:
            if wanted != "*" and wanted not in variables:
                raise InputError(f"{name} has no variable {wanted!r}. {suggest(wanted, variables)}")
        return {key: inherited(value) for key, value in variables.items()}


def _module(name: str, variables: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    # Unlike Python's, MMEngine's * also brings the names that start with an underscore.
    vars(module).update(variables, __all__=list(variables))
    return module
