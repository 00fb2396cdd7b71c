"""Making sure that nothing outlives the process that started it, even after a `kill -9`.

A guard is a small process beside its owner. When the owner dies, the guard kills all that the owner has started, and
cancels its jobs on a cluster. A thread could not do that: it dies with its process, and native code can starve it.

Engines start processes that we never see. So the owner's environment carries a mark, which they inherit, and a fork
reports itself to the guard. `guard_process` is the other side.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

SECONDS_TO_STOP = 10
"""How long a process that heeds a stop signal may take to save its replies and cancel its jobs."""

_WATCH_SECONDS = 0.75
_MARK_PREFIX = "COMPASS_GUARD_"
_PROGRAM = (sys.executable, "-P", str(Path(__file__).with_name("guard_process.py")))
# Until there is a message or the owner dies, a shell waits in Python's place. Most guards are never needed.
_WHEN_NEEDED = ("/bin/sh", "-c", 'read line; exec "$@"', "compass-guard")


class Guard:
    """This process's side of one guard.

    Args:
        launcher: The id of this process's parent, if this process is to be killed when that one dies.
    """

    def __init__(self, launcher: int | None = None) -> None:
        self._mark = f"{_MARK_PREFIX}{uuid.uuid4().hex}"
        self._enforced_signals: list[int] = []
        message_reader, self._message_writer = os.pipe()
        signal_reader, self._signal_writer = os.pipe()
        os.set_blocking(self._signal_writer, False)
        settings = {"owner": os.getpid(), "launcher": launcher, "mark": self._mark, "signals": signal_reader}
        # Without the marks, so that a guard further up lets this one finish.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_MARK_PREFIX)}
        # Airflow may have found this package on a path of its own.
        environment["PYTHONPATH"] = os.pathsep.join(str(entry) for entry in sys.path if entry)
        self._process = subprocess.Popen(
            [*_WHEN_NEEDED, *_PROGRAM, json.dumps(settings)],
            env=environment,
            stdin=message_reader,
            stdout=subprocess.DEVNULL,
            pass_fds=[signal_reader],
            # A signal to the owner's whole group must not reach it.
            start_new_session=True,
        )
        os.close(message_reader)
        os.close(signal_reader)
        os.environ[self._mark] = "1"
        # vLLM gives its processes titles. Without this, a title overwrites the environment that the guard reads.
        os.environ.setdefault("SPT_NOENV", "1")
        _guards.append(self)
        if launcher:
            self._send("wake")

    def dismiss(self) -> None:
        """End the guard, and leave everything else running."""
        _guards.remove(self)
        os.environ.pop(self._mark, None)
        self._process.kill()
        self._process.wait()
        self._close_pipes()

    @contextlib.contextmanager
    def enforcing(self, signal_numbers: Sequence[int]) -> Iterator[None]:
        """See to it that this process stops at these signals. Call it in the main thread, once they have handlers.

        If native code keeps a handler from running, the guard soon kills the process. Once the handler has run, the
        process has `SECONDS_TO_STOP`, also beyond the block, unless it calls `spare`.
        """
        handlers = {number: handler for number in signal_numbers if callable(handler := signal.getsignal(number))}

        def heed(number: int, frame: FrameType | None) -> None:
            self._send("heeded", SECONDS_TO_STOP)
            handlers[number](number, frame)

        for number in handlers:
            signal.signal(number, heed)
        self._enforced_signals = list(handlers)
        self._send("enforce", self._enforced_signals)
        # The interpreter writes each signal's number there at once, whatever the main thread is doing.
        earlier_wakeup = signal.set_wakeup_fd(self._signal_writer, warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(earlier_wakeup)
            self._enforced_signals = []
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def spare(self) -> None:
        """Let this process live although it got a stop signal, since its work has stopped."""
        self._send("spare")

    def _send(self, *message: Any) -> None:
        # The empty line is for the shell. One write keeps the messages of threads and forks apart.
        with contextlib.suppress(OSError):
            os.write(self._message_writer, f"\n{json.dumps(message)}\n".encode())

    def _close_pipes(self) -> None:
        os.close(self._message_writer)
        os.close(self._signal_writer)
        self._message_writer = -1


_guards: list[Guard] = []
_lifelong_guard: Guard | None = None


def guard_for_life(launcher: int | None = None) -> Guard:
    """Guard a process that is all ours. However it ends, all that it has started is then killed.

    Args:
        launcher: The id of this process's parent, if this process is to be killed when that one dies.
    """
    global _lifelong_guard
    if _lifelong_guard is None:
        _lifelong_guard = Guard(launcher)
        if launcher:
            threading.Thread(target=_die_after, args=[launcher], name="compass-launcher-watch", daemon=True).start()
    return _lifelong_guard


def _die_after(launcher: int) -> None:
    """This is for a guard that was killed too, as by `pkill`. A guard that lives comes first, and does more."""
    while os.getppid() == launcher:
        time.sleep(_WATCH_SECONDS)
    time.sleep(_WATCH_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Guard a block of someone else's program. If that dies in the block, what it started there is killed."""
    if _lifelong_guard:
        yield
        return
    guard, owner = Guard(), os.getpid()
    try:
        yield
    finally:
        if os.getpid() == owner:
            guard.dismiss()


def enforcing(signal_numbers: Sequence[int]) -> contextlib.AbstractContextManager[None]:
    """Return `Guard.enforcing` for a process that is all ours. Someone else's program is never killed."""
    return _lifelong_guard.enforcing(signal_numbers) if _lifelong_guard else contextlib.nullcontext()


def run_at_death(command: Sequence[str], input_line: str = "") -> Callable[[], None]:
    """Have the guard run a command if this process dies. Returns the function that takes the order back.

    Equal commands run only once, with all their lines as input. That is the way to pass a secret.
    """
    guards, order_id = list(_guards), uuid.uuid4().hex
    for guard in guards:
        guard._send("order", order_id, list(command), input_line)

    def withdraw() -> None:
        for guard in guards:
            guard._send("withdraw", order_id)

    return withdraw


def _mask_enforced_signals(how: int) -> None:
    if _lifelong_guard:
        signal.pthread_sigmask(how, _lifelong_guard._enforced_signals)


def _report_fork() -> None:
    """A fork shows the environment with which its parent started, which lacks the mark."""
    global _lifelong_guard
    if _lifelong_guard and _lifelong_guard._enforced_signals:
        signal.set_wakeup_fd(-1)
        _mask_enforced_signals(signal.SIG_UNBLOCK)
    _lifelong_guard = None
    while _guards:
        guard = _guards.pop()
        guard._send("fork", os.getpid())
        guard._close_pipes()


# The signals wait until the fork has let go of the guard, which would take them for its owner's.
os.register_at_fork(
    before=lambda: _mask_enforced_signals(signal.SIG_BLOCK),
    after_in_parent=lambda: _mask_enforced_signals(signal.SIG_UNBLOCK),
    after_in_child=_report_fork,
)
