"""The `compass` command in a process of its own, forked from one that has imported everything already."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
from pathlib import Path

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.faults.preloaded"])

_LONGEST_SECONDS = 120
# Starting a process collects the status of all others. Of two threads that read one status, the second gets 255.
_status_lock = threading.Lock()


class Command:
    """Starts at once. All that it prints goes to the file `log`."""

    def __init__(self, arguments, environment, log):
        self._log = log
        self._process = _forks.Process(target=_run, args=(list(map(str, arguments)), environment, log))
        with _status_lock:
            self._process.start()
        self.killed_at = None

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def kill(self):
        """Send SIGKILL to the command alone, as a user would."""
        self.killed_at = time.monotonic()
        self._process.kill()

    def wait(self):
        """Return the exit status, once all the processes of the command's session have ended."""
        deadline = time.monotonic() + _LONGEST_SECONDS
        multiprocessing.connection.wait([self._process.sentinel], _LONGEST_SECONDS)
        while (left := _processes_in_session(self._process.pid)) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        assert not left, f"The command, or a process that it started, did not end within {_LONGEST_SECONDS} s."
        with _status_lock:
            return self._process.exitcode


def _run(arguments, environment, log):
    from airflow_compass.cli import main

    os.setsid()
    os.environ.update(environment)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # Or each worker would import the tests' main module.
    sys.modules["__main__"] = type(sys)("__main__")
    multiprocessing.set_start_method(None, force=True)
    sys.argv = ["compass", *arguments]
    sys.exit(main())


def _processes_in_session(session):
    processes = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, _, _, its_session, *_ = file.read_text().rpartition(")")[2].split()
            if int(its_session) == session and state != "Z":
                processes.append(int(file.parent.name))
    return processes
