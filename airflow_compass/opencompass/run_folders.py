"""Reading a run folder of OpenCompass's without the config that made it."""

import csv
import re
from typing import Any

from airflow_compass.opencompass.json_files import read_json_object
from airflow_compass.opencompass.prediction_files import find_prediction_files, read_predictions
from airflow_compass.store import Location

_TIME = re.compile(r"\d{8}_\d{6}")
_PART = re.compile(r"(?P<dataset>.+)_\d+")
_SUMMARY_TABLE = re.compile(r"summary_.*\.csv")


class OpenCompassRun:
    """A run folder that OpenCompass wrote.

    Attributes:
        location: The folder.
        datasets_by_model: The datasets on which each model has predictions.
        time: When the run started, as in 20260131_120000, if the folder's or a summary's name tells.
        versions: Each dataset's version in the summaries, which is a hash of its prompt's config.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.datasets_by_model = {
            model: datasets for model in (location / "predictions").names() if (datasets := self._list_datasets(model))
        }
        tables = [name for name in (location / "summary").names() if _SUMMARY_TABLE.fullmatch(name)]
        self.time = _first_time([location.name, *tables])
        self.versions: dict[str, str] = {}
        for name in tables:
            self.versions |= _read_versions(location / f"summary/{name}")

    def read_records(self, model: str, dataset: str) -> list[dict[str, Any]]:
        """Return a model's predictions on a dataset, from all of their parts."""
        folder = self.location / f"predictions/{model}"
        return read_predictions(find_prediction_files(folder, dataset, self.datasets_by_model[model]))

    def read_result(self, model: str, dataset: str) -> dict[str, Any]:
        """Return a model's result on a dataset, which is empty if OpenCompass has not scored it."""
        file = self.location / f"results/{model}/{dataset}.json"
        return read_json_object(file) if file.exists() else {}

    def _list_datasets(self, model: str) -> list[str]:
        """A file such as sums_1.json is a part of `sums`, if sums_0.json is there and neither has its own result."""
        stems = _json_stems(self.location / f"predictions/{model}")
        unscored = set(stems) - set(_json_stems(self.location / f"results/{model}"))
        datasets = []
        for stem in stems:
            part = _PART.fullmatch(stem)
            if part and stem in unscored and f"{part['dataset']}_0" in unscored:
                datasets.append(part["dataset"])
            else:
                datasets.append(stem)
        return list(dict.fromkeys(datasets))


def _first_time(names: list[str]) -> str | None:
    for name in names:
        if match := _TIME.search(name):
            return match[0]
    return None


def _read_versions(table: Location) -> dict[str, str]:
    rows = csv.reader(table.read().decode(errors="replace").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1 and row[1] != "-"}


def _json_stems(folder: Location) -> list[str]:
    """List the finished JSON files of a folder, without their suffix. OpenCompass's drafts start with tmp_."""
    return [
        name.removesuffix(".json")
        for name in folder.names()
        if name.endswith(".json") and not name.startswith(("tmp_", "."))
    ]
