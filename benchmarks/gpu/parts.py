"""Running one part in a process of its own, which frees the GPU when it ends, and is killed when its time is up."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_LACKS_SOMETHING = 3


class MissingError(Exception):
    """A part needs a package, data or a GPU that this machine does not have."""


@dataclass(frozen=True)
class Part:
    """One check or measurement."""

    run: Callable[[str, Path], None]
    """Takes the device and an empty folder. It raises an exception if it fails."""
    max_seconds: int
    is_check: bool


def run_in_time(part: Part, device: str, seconds: float) -> str:
    """Return how the part ended."""
    out_of_time = "FAILED: out of time" if part.is_check else "not measured: out of time"
    if seconds <= 0:
        return out_of_time
    # A fork saves the imports, but cannot use CUDA.
    context = multiprocessing.get_context("fork" if device == "cpu" else "spawn")
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=_run_as_group, args=(part, device, Path(folder)))
        process.start()
        try:
            process.join(seconds)
            status = process.exitcode
        finally:
            process.kill()
            # Its group holds the processes that it has started, such as vLLM's engine.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
    return {None: out_of_time, 0: "done", _LACKS_SOMETHING: "not run: see above"}.get(status, "FAILED")


def _run_as_group(part: Part, device: str, folder: Path) -> None:
    os.setpgrp()
    sys.stdout.reconfigure(line_buffering=True)
    try:
        part.run(device, folder)
    except MissingError as error:
        print(f"  {error}")
        sys.exit(_LACKS_SOMETHING)
