"""Telling the store how far a shard's inference has come."""

import contextlib
import os
import platform
import sys
import threading
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Self

from airflow_compass.activity import activity
from airflow_compass.records import Shard
from airflow_compass.store import RunFolder
from airflow_compass.store.heartbeat import BEAT_SECONDS, Heartbeat, State, write_heartbeat
from airflow_compass.store.outages import impatient
from airflow_compass.version import __version__

_PACKAGES = ("torch", "transformers", "vllm", "lmdeploy", "openai", "anthropic", "litellm")


class HeartbeatWriter:
    """While it is entered, a thread writes `done` and `total` to the shard's heartbeat every few seconds."""

    def __init__(self, run: RunFolder, shard: Shard) -> None:
        self._run, self._shard = run, shard
        self.done = self.total = 0
        self._last_state: State = "failed"
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="compass-heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._write("loading")
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop("failed" if error_type else "done")

    def stop(self, state: State) -> None:
        """Write the last heartbeat. A store that hangs is not waited for."""
        self._last_state = state
        self._ending.set()
        self._thread.join(BEAT_SECONDS)

    def _beat(self) -> None:
        while not self._ending.wait(BEAT_SECONDS):
            self._write("loading" if activity.is_loading else "running")
        self._write(self._last_state)

    def _write(self, state: State) -> None:
        beat = Heartbeat(state=state, done=self.done, total=self.total, updated=datetime.now(UTC), host=_host())
        # Progress is not worth failing a shard for.
        with impatient(), contextlib.suppress(Exception):
            write_heartbeat(self._run, self._shard, beat)


def _host() -> dict[str, str]:
    """Describe the hardware, image and packages that this process uses."""
    host = {"airflow-compass": __version__, "python": platform.python_version(), "machine": platform.machine()}
    host |= {"cpus": str(os.cpu_count()), "image": os.environ.get("COMPASS_IMAGE", "")}
    # Only what is in use: asking for more would import it.
    with contextlib.suppress(Exception):
        host |= {package: version(package) for package in _PACKAGES if package in sys.modules}
        if "torch" in sys.modules and (cuda := sys.modules["torch"].cuda).is_initialized():
            host["gpus"] = f"{cuda.device_count()} x {cuda.get_device_name()}"
    return {key: value for key, value in host.items() if value}
