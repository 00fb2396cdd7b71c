"""Symbolic comparison in a process of its own, which can be ended from any thread."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys

from airflow_compass.errors import UnavailableError

_WORKER = "airflow_compass.scoring.maths.worker"
_START_SECONDS = 300
# The limit is on processor time, so that a busy machine changes no verdict. The clock only catches a stuck process.
_CLOCK_FACTOR = 30
# What is longer by far than its reference is a loop, which would only use up the time limit.
_LONGEST_ANSWER = 1000


class Comparer:
    """Talks to the worker process, which it starts when first needed and again after a timeout."""

    def __init__(self, seconds: int, relative_tolerance: float) -> None:
        self._seconds, self._tolerance = seconds, relative_tolerance
        self._process: subprocess.Popen[bytes] | None = None
        self._results: dict[tuple[str, str], bool] = {}

    def equal(self, answer: str, reference: str) -> bool:
        """Whether the two expressions mean the same.

        Raises:
            TimeoutError: If the comparison reaches the limit on processor time.
            UnavailableError: If the process fails.
        """
        if len(answer) > _LONGEST_ANSWER + 10 * len(reference):
            return False
        if (answer, reference) not in self._results:
            if self._process is None:
                self._start()
            question = json.dumps([answer, reference]).encode() + b"\n"
            self._results[answer, reference] = self._exchange(question, _CLOCK_FACTOR * self._seconds)
        return self._results[answer, reference]

    def close(self) -> None:
        if self._process:
            process, self._process = self._process, None
            with process:
                process.kill()

    def _start(self) -> None:
        command = [sys.executable, "-P", "-m", _WORKER, str(self._seconds), str(self._tolerance)]
        # Airflow may have found this package on a path of its own.
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=env)
        # The worker writes one byte when it is ready.
        self._exchange(b"", _START_SECONDS)

    def _exchange(self, question: bytes, seconds: float) -> bool:
        process = self._process
        assert process and process.stdin and process.stdout  # noqa: PT018
        reply = b""
        with selectors.DefaultSelector() as selector, contextlib.suppress(BrokenPipeError):
            selector.register(process.stdout, selectors.EVENT_READ)
            process.stdin.write(question)
            if selector.select(seconds):
                reply = process.stdout.read(1)
        if reply in (b"0", b"1"):
            return reply == b"1"
        self.close()
        if process.returncode == -signal.SIGPROF:
            raise TimeoutError
        raise UnavailableError(f"The math scorer's process ended or got stuck (status {process.returncode}).")
