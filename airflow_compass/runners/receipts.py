"""How a launcher learns that its job was done. A receipt names the try that made it, so an older one never counts."""

import json
import uuid
from typing import Any

from airflow_compass import errors
from airflow_compass.errors import CompassError
from airflow_compass.store import Location


class Receipts:
    """Each file is only ever overwritten, since a store may refuse to delete."""

    def __init__(self, job_file: Location) -> None:
        self._try = job_file.parent / f"{job_file.name}.try"
        self._receipt = job_file.parent / f"{job_file.name}.receipt"

    def start_try(self) -> None:
        """For the launcher, before it starts a process. One that it rejoins goes on with its own try."""
        self._try.write(uuid.uuid4().hex.encode())

    def current_try(self) -> str | None:
        try:
            return self._try.read().decode()
        except FileNotFoundError:
            return None

    def sign(self, try_id: str | None, error: CompassError | None = None) -> None:
        """For the worker, with the try that it read when it started."""
        failure = error and {"kind": type(error).__name__, "message": str(error), "retryable": error.retryable}
        self._receipt.write(json.dumps({"try": try_id, "failure": failure}).encode())

    def is_done(self) -> bool:
        receipt = self._of_this_try()
        return receipt is not None and receipt["failure"] is None

    def failure(self) -> CompassError | None:
        """Why the worker gave up, if it lived to say."""
        receipt = self._of_this_try()
        if receipt is None or receipt["failure"] is None:
            return None
        failure = receipt["failure"]
        error: CompassError = getattr(errors, failure["kind"], CompassError)(failure["message"])
        error.retryable = failure["retryable"]
        return error

    def _of_this_try(self) -> dict[str, Any] | None:
        try:
            receipt: dict[str, Any] = json.loads(self._receipt.read())
        except FileNotFoundError:
            return None
        return receipt if receipt["try"] == self.current_try() else None
