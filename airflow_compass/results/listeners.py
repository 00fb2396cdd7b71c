"""How code outside the stages hears that a run has reached a conclusion."""

from typing import Protocol

from airflow_compass.results.reader import RunReader


class RunListener(Protocol):
    """Does something with a run's results, such as exporting or indexing them.

    The stages name no listener: whoever starts a stage passes them in. A stage may run again, so a listener must
    tolerate hearing of the same run twice. An error that it raises fails the stage.
    """

    def summarized(self, run: RunReader) -> None:
        """Called when `run.summary` has been stored."""

    def decided(self, run: RunReader) -> None:
        """Called when `run.decision` has been stored."""
