"""Making sure that `compass run` exits with 0 only if it has finished.

A run executes users' scorers and configs, and native libraries. Any of them can end the process with the status 0,
and nothing inside the process can catch that. So a child process does the work, and reports its status through a pipe.
The child has a guard, so neither it nor anything that it starts outlives the command.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator

from airflow_compass.cli.exit_status import INCOMPLETE, INTERRUPTED
from airflow_compass.runners.guard import enforcing, guard_for_life

INTERRUPTED_MESSAGE = "compass: interrupted. Finished replies are saved; carry on with --reuse."

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DUPLICATE_SIGNAL_SECONDS = 1.0


def run_in_child(work: Callable[[], int]) -> int:
    """Call `work` in a child process. This returns in both processes, and each must then exit with the result."""
    parent_pid = os.getpid()
    status_reader, status_writer = os.pipe()
    child_pid = os.fork()
    if child_pid != 0:
        return _wait_for_child(child_pid, status_reader)
    guard_for_life(launcher=parent_pid)
    status = work()
    os.write(status_writer, bytes([status]))
    return status


def _wait_for_child(child_pid: int, status_reader: int) -> int:
    """Return the status that the child reported. If it reported none, return one that is not 0."""
    was_interrupted = False

    def forward(signal_number: int, _: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        with contextlib.suppress(ProcessLookupError):
            os.kill(child_pid, signal_number)

    for signal_number in _stop_signals():
        signal.signal(signal_number, forward)
    _, wait_status = os.waitpid(child_pid, 0)
    os.set_blocking(status_reader, False)
    with contextlib.suppress(BlockingIOError):
        return os.read(status_reader, 1)[0]

    if was_interrupted:
        # The child was still starting, or did not stop in time and was killed by its guard.
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        return INTERRUPTED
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
        with enforcing(list(previous_handlers)):
            yield
    finally:
        for number, handler in previous_handlers.items():
            # After an interrupt, its duplicate may still be on its way.
            signal.signal(number, handler if interrupted_at is None else interrupt)


def _stop_signals() -> list[signal.Signals]:
    """Return the stop signals that this process does not ignore. Under nohup, it ignores a closed terminal."""
    return [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
