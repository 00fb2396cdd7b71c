"""The process in which a user's scorer runs. It imports little, so that it starts at once."""

import importlib
import inspect
import io
import numbers
import os
import sys
import threading
from collections.abc import Callable, Mapping
from decimal import Decimal
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, TextIO

from airflow_compass.errors import InputError, describe_user_error, suggest

DEFAULT_METRIC = "score"
"""The name of the metric of a function that returns a single value."""

# A cosine in float32 can be this far over 1.
_ROUNDING_ERROR = 1e-6


def as_share(value: Any) -> bool | float | None:
    """Return a user's value as a bool or a float from 0 to 1, or None if it is neither."""
    # NumPy's and PyTorch's scalars, and their arrays of one item.
    if hasattr(value, "item") and all(length == 1 for length in getattr(value, "shape", [0])):
        value = value.item()
    if isinstance(value, bool):
        return value
    if not isinstance(value, numbers.Real | Decimal):
        return None
    try:
        number = float(value)
    except (OverflowError, ValueError):
        return None
    return min(max(0.0, number), 1.0) if -_ROUNDING_ERROR <= number <= 1 + _ROUNDING_ERROR else None


def serve(connection: Connection) -> None:
    """Answer each request, a method of `_Functions` with its arguments, until the other end closes."""
    sending = threading.RLock()

    def send(kind: str, content: Any) -> None:
        with sending:
            connection.send((kind, content))

    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = _Forwarded("stdout", sys.stdout, send), _Forwarded("stderr", sys.stderr, send)
    functions = _Functions()
    try:
        while True:
            method, arguments = connection.recv()
            try:
                send("result", getattr(functions, method)(*arguments))
            except InputError as error:
                send("problem", str(error))
    except (EOFError, ConnectionError):
        sys.stdout, sys.stderr = streams


class _Functions:
    """Loads a user's functions and calls them. Only plain values go back, so the caller runs none of their code."""

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[Callable[..., Any], str | None]] = {}

    def enter(self, folder: str, environment: dict[str, str], import_path: list[str]) -> None:
        """Take on the caller's surroundings, which may have changed since this process started."""
        os.chdir(folder)
        os.environ.update(environment)
        sys.path[:] = import_path + [entry for entry in sys.path if entry not in import_path]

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
            returned = dict(result) if isinstance(result, Mapping) else {DEFAULT_METRIC: result}
            shares = {metric: as_share(value) for metric, value in returned.items() if isinstance(metric, str)}
            # An enum's member is a string too, and str() would give its name.
            values = {"".join(metric): share for metric, share in shares.items() if share is not None}
            if values and len(values) == len(returned):
                return values
            problem = f"returned {result!r:.200}. It must return a bool, a number from 0 to 1, or a dict of them."
        except BaseException as error:
            # pytest.fail and sys.exit raise no Exception.
            problem = f"raised {describe_user_error(error)}"
        raise InputError(f"The scorer {name} {problem}")


class _Forwarded(io.TextIOBase):
    """Sends what the scorer prints to the caller's stream, which Airflow or a notebook may have replaced."""

    encoding = "utf-8"

    def __init__(self, name: str, stream: TextIO, send: Callable[[str, str], None]) -> None:
        self._name, self._stream, self._send = name, stream, send
        self._pid = os.getpid()

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        # A process that the scorer forks must not write into the middle of our messages.
        if os.getpid() != self._pid:
            return self._stream.write(text)
        try:
            self._send(self._name, "".join(text))
        except OSError:
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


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
