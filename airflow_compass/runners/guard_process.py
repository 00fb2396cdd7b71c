"""The program of a guard, which `guard` starts by its path. It imports nothing of ours, so that it starts quickly."""

import contextlib
import json
import math
import os
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

_SECONDS_TO_HEED = 1.5
_POLL_SECONDS = 0.1
_SECONDS_FOR_AN_ORDER = 120
_MESSAGES = 0
# Both end by themselves, after a clean-up of their own: another guard, and what frees an engine's shared memory.
_SPARED_PROGRAMS = (os.path.basename(__file__), "multiprocessing.resource_tracker")  # noqa: PTH119


class Watch:
    """Waits for the end of the owner, and then ends what it leaves.

    Args:
        owner: The id of the guarded process, which is this one's parent.
        launcher: The id of the owner's parent, if the owner must end with it.
        mark: The environment variable that the owner's processes inherit.
        signals: The pipe that gets the number of each signal that reaches the owner.
    """

    def __init__(self, owner: int, launcher: int | None, mark: str, signals: int) -> None:
        self._owner, self._launcher, self._mark, self._signals = owner, launcher, mark, signals
        self._open_pipes = [_MESSAGES, signals]
        self._partial_message = b""
        self._forks: list[psutil.Process] = []
        self._orders: dict[str, tuple[tuple[str, ...], str]] = {}
        self._enforced_signals: list[int] = []
        self._is_heeded = False
        self._deadline = math.inf

    def run(self) -> None:
        while self._owner_may_live():
            # The pipes close as the owner exits, a moment before it is gone.
            self._listen(_POLL_SECONDS if self._open_pipes else _POLL_SECONDS / 20)
        self._kill_all()
        self._carry_out_orders()

    def _owner_may_live(self) -> bool:
        # Unlike a signal at the parent's death, this works on macOS, and does not depend on the thread that forked.
        if os.getppid() != self._owner or time.monotonic() > self._deadline:
            return False
        try:
            return self._launcher is None or psutil.Process(self._owner).ppid() == self._launcher
        except psutil.AccessDenied:
            return True
        except psutil.NoSuchProcess:
            return False

    def _listen(self, seconds: float) -> bool:
        """Take in what the owner has sent. Returns whether there was anything."""
        ready, _, _ = select.select(self._open_pipes, [], [], seconds)
        for pipe in sorted(ready):
            received = os.read(pipe, 2**16)
            if not received:
                self._open_pipes.remove(pipe)
            elif pipe == _MESSAGES:
                *lines, self._partial_message = (self._partial_message + received).split(b"\n")
                for line in filter(None, lines):
                    self._note(json.loads(line))
            elif not self._is_heeded and any(number in received for number in self._enforced_signals):
                self._deadline = min(self._deadline, time.monotonic() + _SECONDS_TO_HEED)
        return bool(ready)

    def _note(self, message: list[Any]) -> None:
        match message:
            case ["fork", pid]:
                self._forks = [fork for fork in self._forks if fork.is_running()]
                with contextlib.suppress(psutil.Error):
                    self._forks.append(psutil.Process(pid))
            case ["order", order_id, command, input_line]:
                self._orders[order_id] = (tuple(command), input_line)
            case ["withdraw", order_id]:
                self._orders.pop(order_id, None)
            case ["enforce", signal_numbers]:
                self._enforced_signals = signal_numbers
            case ["heeded", seconds] if not self._is_heeded:
                self._is_heeded, self._deadline = True, time.monotonic() + seconds
            case ["spare"]:
                self._enforced_signals, self._is_heeded, self._deadline = [], False, math.inf

    def _kill_all(self) -> None:
        """A process may start another while we look, so this looks again until it finds no new one."""
        killed: set[psutil.Process] = set()
        while doomed := self._find_doomed() - killed:
            # The owner goes first, or it would replace the others.
            for process in sorted(doomed, key=lambda process: process.pid != self._owner):
                with contextlib.suppress(psutil.Error, OSError):
                    # The owner's group may hold the rest of a shell's pipeline.
                    if process.pid != self._owner and process.is_running() and os.getpgid(process.pid) == process.pid:
                        os.killpg(process.pid, signal.SIGKILL)
                    process.kill()
            killed |= doomed

    def _find_doomed(self) -> set[psutil.Process]:
        """Return the owner, its forks, the processes with its mark, and all that descend from any of these."""
        while self._listen(0):
            pass
        found = [fork for fork in self._forks if fork.is_running()]
        children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                children[process.ppid()].append(process)
                if process.pid == self._owner == os.getppid() or self._mark in process.environ():
                    found.append(process)
        doomed = set()
        while found:
            process = found.pop()
            if process not in doomed and not _is_spared(process):
                doomed.add(process)
                found += children[process.pid]
        return doomed

    def _carry_out_orders(self) -> None:
        while self._listen(0):
            pass
        inputs: defaultdict[tuple[str, ...], str] = defaultdict(str)
        for command, input_line in self._orders.values():
            inputs[command] += f"{input_line}\n"
        with ThreadPoolExecutor() as threads:
            threads.map(_run_order, inputs, inputs.values())


def _is_spared(process: psutil.Process) -> bool:
    try:
        arguments = process.cmdline()
    except psutil.Error:
        return False
    return any(program in argument for program in _SPARED_PROGRAMS for argument in arguments)


def _run_order(command: tuple[str, ...], text: str) -> None:
    try:
        subprocess.run(command, input=text, text=True, timeout=_SECONDS_FOR_AN_ORDER, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        print(
            f"compass: a job may have outlived its launcher, so look at the cluster's queue. {error}", file=sys.stderr
        )


if __name__ == "__main__":
    Watch(**json.loads(sys.argv[1])).run()
