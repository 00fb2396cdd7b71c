"""Finding and reading the files under predictions/, which hold a numbered record for each reply."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from airflow_compass.errors import InputError
from airflow_compass.file_names import file_name
from airflow_compass.opencompass.json_files import read_json_object
from airflow_compass.store import Location

LABEL_PREFIX = "label: "
"""Starts the key of each option in a record of likelihoods."""


def find_prediction_files(folder: Location, dataset: str, all_datasets: Collection[str]) -> list[Location]:
    """Return a dataset's one file in a model's folder, or else its numbered parts in order.

    A name such as sums_0.json is no part of `sums` if `all_datasets` has a dataset named sums_0.
    """
    names = set(folder.names()) - {file_name(other, ".json") for other in all_datasets if other != dataset}
    if (whole := file_name(dataset, ".json")) in names:
        return [folder / whole]
    parts: list[Location] = []
    while (part := file_name(dataset, f"_{len(parts)}.json")) in names:
        parts.append(folder / part)
    return parts


def read_predictions(files: Sequence[Location]) -> list[dict[str, Any]]:
    """Return the records of a dataset's prediction files, in order."""
    records = []
    for file in files:
        content = read_json_object(file)
        for number in range(len(content)):
            record = content.get(str(number))
            if not isinstance(record, dict) or "prediction" not in record:
                raise InputError(f'{file}: the entry "{number}" is missing, or has no prediction. Restore the file.')
            records.append(record)
    return records


def options_by_label(record: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return what a record says of each option. A record of generated text has no options."""
    return {key.removeprefix(LABEL_PREFIX): option for key, option in record.items() if key.startswith(LABEL_PREFIX)}
