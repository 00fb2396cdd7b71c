"""Translating a config's summarizer, so that it names the rows of the summary as we do."""

from collections.abc import Iterable, Mapping
from typing import Any

from airflow_compass.datasets.opencompass_names import read_usual_name
from airflow_compass.opencompass.configs.bundled import built_in_datasets
from airflow_compass.opencompass.configs.sections import ConfigSection
from airflow_compass.opencompass.configs.values import without_blanks


def translate_summarizer(config: Any, where: str, datasets: Iterable[Mapping[str, Any]]) -> dict[str, Any] | None:
    """Return the spec's `outputs.summarizer`, or None if the config asks for the default table.

    `datasets` are the spec's. Where one of them holds what OpenCompass lists as several, those become its subsets.
    """
    section = ConfigSection(config, where)
    class_name = section.take_type("DefaultSummarizer")
    if class_name != "DefaultSummarizer":
        raise section.error(
            f"{class_name} is not supported. Remove its type, and keep dataset_abbrs and summary_groups."
        )
    section.ignore("prompt_db")
    summarizer = without_blanks({key: section.take(key) for key in ("dataset_abbrs", "summary_groups")})
    section.reject_rest()
    if not summarizer:
        return None
    row_names = _subset_row_names(datasets)
    return {key: _rename_rows(value, row_names) for key, value in summarizer.items()}


def _subset_row_names(datasets: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Map OpenCompass's label for each subset to ours: lukaemon_mmlu_anatomy to mmlu_anatomy."""
    names = {}
    for dataset in datasets:
        benchmark = read_usual_name(dataset.get("from", ""))
        if benchmark is None or dataset["name"] != benchmark.family:
            continue
        for stand_in in built_in_datasets(dataset["from"]):
            if stand_in["subset"]:
                names[stand_in["abbr"]] = f"{dataset['name']}_{stand_in['subset']}"
    return names


def _rename_rows(value: Any, row_names: Mapping[str, str]) -> Any:
    """Rename rows wherever they stand: in lists, as keys of weights, and before the @ of NAME@METRIC."""
    if isinstance(value, dict):
        return {_rename_rows(key, row_names): _rename_rows(item, row_names) for key, item in value.items()}
    if isinstance(value, list):
        return [_rename_rows(item, row_names) for item in value]
    if not isinstance(value, str):
        return value
    name, separator, metric = value.partition("@")
    return row_names.get(name, name) + separator + metric
