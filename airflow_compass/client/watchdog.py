"""A thread that writes a shard's heartbeat, and ends the process if its inference stalls."""

import contextlib
import logging
import os
import platform
import sys
import threading
import time
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Self

from airflow_compass.activity import activity
from airflow_compass.records import Shard
from airflow_compass.store import RunFolder
from airflow_compass.store.heartbeat import Heartbeat, State, write_heartbeat
from airflow_compass.version import __version__

log = logging.getLogger(__name__)

BEAT_SECONDS = 5.0
STALLED = 75
"""The exit status after a stall."""
_PACKAGES = ("torch", "transformers", "vllm", "lmdeploy", "openai", "anthropic", "litellm")


class Watchdog:
    def __init__(self, run: RunFolder, shard: Shard, stall_seconds: float) -> None:
        self._run, self._shard, self._stall_seconds = run, shard, stall_seconds
        self.done = self.total = 0
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="compass-vitals", daemon=True)

    def __enter__(self) -> Self:
        activity.beat()
        self._write("loading")
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._ending.set()
        self._thread.join()
        self._write("failed" if kind else "done")

    def _watch(self) -> None:
        pause, before = min(BEAT_SECONDS, self._stall_seconds / 2), time.monotonic()
        while not self._ending.wait(pause):
            # If this thread overslept too, the whole process was suspended, as by Ctrl-Z.
            if time.monotonic() - before > 2 * pause:
                activity.beat()
            if activity.silence > self._stall_seconds:
                self._abort()
            self._write("loading" if activity.is_loading else "running")
            before = time.monotonic()

    def _abort(self) -> None:
        """A thread that hangs in a driver cannot be interrupted. The finished replies are already saved."""
        problem = f"It stalled: nothing was computed for {activity.silence:.0f} s (stall_timeout)."
        log.error("%s: %s", self._shard.label, problem)
        with contextlib.suppress(Exception):
            self._run.write_problem(self._shard, problem)
        self._write("failed")
        os._exit(STALLED)

    def _write(self, state: State) -> None:
        beat = Heartbeat(state=state, done=self.done, total=self.total, updated=datetime.now(UTC), host=_host())
        # Progress is not worth failing a shard for.
        with contextlib.suppress(Exception):
            write_heartbeat(self._run, self._shard, beat)


def _host() -> dict[str, str]:
    host = {"airflow-compass": __version__, "python": platform.python_version(), "machine": platform.machine()}
    host |= {"cpus": str(os.cpu_count()), "image": os.environ.get("COMPASS_IMAGE", "")}
    # Only what is in use: asking for more would import it.
    with contextlib.suppress(Exception):
        host |= {package: version(package) for package in _PACKAGES if package in sys.modules}
        if "torch" in sys.modules and (cuda := sys.modules["torch"].cuda).is_initialized():
            host["gpus"] = f"{cuda.device_count()} x {cuda.get_device_name()}"
    return {key: value for key, value in host.items() if value}
