"""An exit status that only our own code can make 0.

A run executes users' scorers and configs, and native libraries. Any of them can end the process with the status 0,
which nothing inside it can catch. So the work is done in a child process, which reports its own status.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ECHO_SECONDS = 1.0


def supervised(work: Callable[[], int], *, if_cut_short: int) -> int:
    """Do `work` in a child process. This returns in both processes, and each must then exit with the result."""
    lifeline, held_by_parent = os.pipe()
    report, reporter = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(held_by_parent)
        threading.Thread(target=_end_with_parent, args=(lifeline,), name="compass-lifeline", daemon=True).start()
        status = work()
        os.write(reporter, bytes([status]))
        return status

    def forward(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)

    for number in _heeded_signals():
        signal.signal(number, forward)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.set_blocking(report, False)
    with contextlib.suppress(BlockingIOError):
        return os.read(report, 1)[0]
    how = f"the signal {-status}" if status < 0 else f"the status {status}"
    print(
        f"compass: the run's process ended with {how} before it was done, so nothing may ship. "
        "Finished replies are saved; carry on with --reuse.",
        file=sys.stderr,
    )
    return 128 - status if status < 0 else status or if_cut_short


@contextlib.contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """A kill or a closed terminal acts as Ctrl-C does, so that replies are saved and a cluster's jobs are cancelled."""
    last = -_ECHO_SECONDS

    def interrupt(*_: object) -> None:
        nonlocal last
        # What is sent to the process group arrives twice: directly, and through the parent.
        if time.monotonic() - last >= _ECHO_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in _heeded_signals()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            # After an interrupt, its echo may still be on its way.
            signal.signal(number, handler if last < 0 else interrupt)


def _heeded_signals() -> list[signal.Signals]:
    """Under nohup, a closed terminal is ignored."""
    return [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]


def _end_with_parent(lifeline: int) -> None:
    """The parent never writes, so the read ends only when the parent is gone."""
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGKILL)
