"""Access to `bfcl-eval`, the package of BFCL's authors, in a process of its own."""

from collections.abc import Sequence
from typing import Any

from airflow_compass.bridges.bfcl import worker
from airflow_compass.bridges.calling import find_python, tool_variables
from airflow_compass.environments.base import EpisodeError
from airflow_compass.environments.worker_process import Worker
from airflow_compass.errors import InputError
from airflow_compass.records import ToolCall

_INSTALL_ADVICE = (
    f"Run pip install --no-deps bfcl-eval=={worker.PACKAGE_VERSION} mpmath==1.3.0 in a new virtual environment, and "
    "set COMPASS_BFCL_PYTHON to that one's python."
)


class BfclPackage:
    """Runs calls on the authors' classes, and asks their checker. Its methods block, and any thread may call them.

    A `task` has the `id`, `involved_classes` and `initial_config` of a question.

    Raises:
        InputError: If no Python is known to have the package.
    """

    def __init__(self) -> None:
        try:
            self._python = find_python("bfcl", "bfcl_eval")
        except InputError:
            raise InputError(f"BFCL's multi-turn subsets need its authors' package. {_INSTALL_ADVICE}") from None
        self._worker = Worker([self._python, worker.__file__], name="BFCL", variables=tool_variables(self._python))

    def require_installed(self) -> None:
        """Raise `InputError` unless the right release is there, and loads."""
        try:
            self._request("start")
        except EpisodeError as error:
            raise InputError(f"{error} {_INSTALL_ADVICE}") from None

    def execute(
        self, task: dict[str, Any], earlier: Sequence[ToolCall], calls: Sequence[ToolCall]
    ) -> list[dict[str, Any]]:
        """Return the `content` and `is_error` of each call's result, given the episode's earlier calls."""
        return list(self._request("execute", task=task, earlier=earlier, calls=calls)["results"])

    def find_fault(
        self, task: dict[str, Any], turns: Sequence[Sequence[Sequence[ToolCall]]], ground_truth: list[list[str]]
    ) -> str | None:
        """Return why an episode is wrong, or None if it is right. `turns` holds the calls of each turn's steps."""
        fault: str | None = self._request("check", task=task, turns=turns, ground_truth=ground_truth)["fault"]
        return fault

    def close(self) -> None:
        self._worker.close()

    def _request(self, action: str, **arguments: Any) -> dict[str, Any]:
        answer = self._worker.process().request({"action": action, "arguments": arguments})
        if "error" in answer:
            message = f"BFCL's package failed in {self._python}: {answer['error']}."
            raise EpisodeError(message, retryable=answer.get("retryable", False))
        return answer
