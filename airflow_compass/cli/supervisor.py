"""Making sure that `compass run` exits with 0 only if it has finished.

A run executes users' scorers and configs, and native libraries. Any of them can end the process with the status 0,
and nothing inside the process can catch that. So a child process does the work, and reports its status through a pipe.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

from airflow_compass.cli.exit_status import INCOMPLETE

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DUPLICATE_SIGNAL_SECONDS = 1.0


def run_in_child(work: Callable[[], int]) -> int:
    """Call `work` in a child process. This returns in both processes, and each must then exit with the result."""
    parent_alive_reader, parent_alive_writer = os.pipe()
    status_reader, status_writer = os.pipe()
    child_pid = os.fork()
    if child_pid != 0:
        return _wait_for_child(child_pid, status_reader)
    os.close(parent_alive_writer)
    threading.Thread(target=_die_with_parent, args=(parent_alive_reader,), name="compass-parent", daemon=True).start()
    status = work()
    os.write(status_writer, bytes([status]))
    return status


def _wait_for_child(child_pid: int, status_reader: int) -> int:
    """Return the status that the child reported. If it reported none, return one that is not 0."""

    def forward(signal_number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child_pid, signal_number)

    for signal_number in _stop_signals():
        signal.signal(signal_number, forward)
    _, wait_status = os.waitpid(child_pid, 0)
    os.set_blocking(status_reader, False)
    with contextlib.suppress(BlockingIOError):
        return os.read(status_reader, 1)[0]

    exit_code = os.waitstatus_to_exitcode(wait_status)
    if exit_code < 0:
        cause, status = f"the signal {-exit_code}", 128 - exit_code
    else:
        cause, status = f"the status {exit_code}", exit_code or INCOMPLETE
    print(
        f"compass: the run's process ended with {cause} before it was done, so nothing may ship. "
        "Finished replies are saved; carry on with --reuse.",
        file=sys.stderr,
    )
    return status


def _die_with_parent(parent_alive_reader: int) -> None:
    # The parent never writes to this pipe, so the read returns only when the parent is gone.
    os.read(parent_alive_reader, 1)
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Treat a kill or a closed terminal as Ctrl-C, so that replies are saved and a cluster's jobs are cancelled."""
    interrupted_at: float | None = None

    def interrupt(*_: object) -> None:
        nonlocal interrupted_at
        # A signal to the process group arrives twice: directly, and forwarded by the parent.
        if interrupted_at is None or time.monotonic() - interrupted_at >= _DUPLICATE_SIGNAL_SECONDS:
            interrupted_at = time.monotonic()
            raise KeyboardInterrupt

    previous_handlers = {number: signal.signal(number, interrupt) for number in _stop_signals()}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            # After an interrupt, its duplicate may still be on its way.
            signal.signal(number, handler if interrupted_at is None else interrupt)


def _stop_signals() -> list[signal.Signals]:
    """Return the stop signals that this process does not ignore. Under nohup, it ignores a closed terminal."""
    return [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
