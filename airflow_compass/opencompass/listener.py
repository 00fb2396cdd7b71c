"""The listener that writes a run's results in OpenCompass's layout."""

from airflow_compass.results.listeners import RunListener
from airflow_compass.results.reader import RunReader


class OpenCompassFiles(RunListener):
    """Writes a run's predictions, results and summary tables in OpenCompass's layout, as its `outputs` ask."""

    def summarized(self, run: RunReader) -> None:
        # Every process imports its listeners, and few get to summarize.
        from airflow_compass.opencompass.export.run_files import export_run

        export_run(run)

    def decided(self, run: RunReader) -> None:
        """Do nothing, since OpenCompass has no file for a gate's decision."""
