"""How a launcher learns from the store whether its remote worker has done the job."""

import json
import uuid
from typing import Any

from airflow_compass import errors
from airflow_compass.errors import CompassError
from airflow_compass.store import Location


class Receipts:
    """Two files beside a job's own: the id of its current try, and the receipt that its worker writes at the end.

    A receipt names the try that made it, so an older one never counts. Each file is only ever overwritten, since a
    store may refuse to delete.
    """

    def __init__(self, job_file: Location) -> None:
        self._try_file = job_file.parent / f"{job_file.name}.try"
        self._receipt_file = job_file.parent / f"{job_file.name}.receipt"

    def start_try(self) -> None:
        """Begin a new try. A launcher calls this before it starts a worker, but not when it rejoins one."""
        self._try_file.write(uuid.uuid4().hex.encode())

    def current_try(self) -> str | None:
        """Return the id of the current try, or None if none was started."""
        try:
            return self._try_file.read().decode()
        except FileNotFoundError:
            return None

    def sign(self, try_id: str | None, error: CompassError | None = None) -> None:
        """Write the receipt. A worker calls this with the id that it read when it started."""
        failure = None
        if error is not None:
            failure = {"kind": type(error).__name__, "message": str(error), "retryable": error.retryable}
        self._receipt_file.write(json.dumps({"try": try_id, "failure": failure}).encode())

    def is_done(self) -> bool:
        """Return whether the current try has succeeded."""
        receipt = self._current_receipt()
        return receipt is not None and receipt["failure"] is None

    def failure(self) -> CompassError | None:
        """Return the error with which the current try's worker gave up, if it lived to write it down."""
        receipt = self._current_receipt()
        if receipt is None or receipt["failure"] is None:
            return None
        failure = receipt["failure"]
        error_class = getattr(errors, failure["kind"], CompassError)
        error: CompassError = error_class(failure["message"])
        error.retryable = failure["retryable"]
        return error

    def _current_receipt(self) -> dict[str, Any] | None:
        try:
            receipt: dict[str, Any] = json.loads(self._receipt_file.read())
        except FileNotFoundError:
            return None
        return receipt if receipt["try"] == self.current_try() else None
