"""Telling a tool's error that a model's call has caused from one that shows a broken environment."""

import os
import socket
import traceback
from pathlib import Path

from airflow_compass.errors import CompassError

_FROM_A_WRONG_PATH = (FileExistsError, IsADirectoryError, NotADirectoryError)


def shows_a_broken_environment(error: Exception, arguments: str, instance: object) -> bool:
    """Whether the call is not to blame, so that the model must not be scored on what follows.

    Args:
        error: What the tool raised.
        arguments: The call's arguments, as JSON text.
        instance: The episode's instance of the user's class.
    """
    if isinstance(error, ImportError | NameError):
        # A tool may run the model's own code, whose frames have names such as <string>.
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        return not any(file.startswith("<") and not file.startswith("<frozen") for file in files)
    if isinstance(error, AttributeError) and error.obj is instance:
        return str(error.name) not in arguments
    # Only the system sets errno. A tool's own `raise PermissionError("Not your order")` is meant for the model.
    if isinstance(error, OSError) and error.errno:
        return not _is_about_a_given_path(error, arguments)
    return isinstance(error, CompassError | MemoryError) or _comes_from_the_network(error)


def _is_about_a_given_path(error: OSError, arguments: str) -> bool:
    if isinstance(error, _FROM_A_WRONG_PATH):
        return True
    paths = [path for path in (error.filename, error.filename2) if isinstance(path, str | bytes | os.PathLike)]
    return any(Path(os.fsdecode(path)).stem in arguments for path in paths)


def _comes_from_the_network(error: BaseException) -> bool:
    """Whether a library has wrapped a connection's failure in an error of its own, as HTTP clients do."""
    seen = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if isinstance(cause, ConnectionError | socket.gaierror) and cause.errno:
            return True
        seen.append(cause)
        cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__
    return False
