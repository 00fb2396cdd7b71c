"""A config's summarizer, with our names for the rows that it means."""

from collections.abc import Iterable, Mapping
from typing import Any

from airflow_compass.datasets.opencompass_names import read_usual_name
from airflow_compass.opencompass.configs.bundled import usual_datasets
from airflow_compass.opencompass.configs.values import Keys, without_blanks


def read_summarizer(values: Any, where: str, datasets: Iterable[Mapping[str, Any]]) -> dict[str, Any] | None:
    """`datasets` are a spec's. Where one holds what OpenCompass lists as several, those are its subsets' rows."""
    keys = Keys(values, where)
    if (kind := keys.kind("DefaultSummarizer")) != "DefaultSummarizer":
        raise keys.error(f"{kind} is not supported. Remove its type, and keep dataset_abbrs and summary_groups.")
    keys.skip("prompt_db")
    summarizer = without_blanks({key: keys.take(key) for key in ("dataset_abbrs", "summary_groups")})
    keys.finish()
    if not summarizer:
        return None
    rows = {
        own["abbr"]: f"{dataset['name']}_{own['subset']}"
        for dataset in datasets
        if (usual := read_usual_name(dataset.get("from", ""))) and dataset["name"] == usual.family
        for own in usual_datasets(dataset["from"])
        if own["subset"]
    }
    return {key: _renamed(value, rows) for key, value in summarizer.items()}


def _renamed(value: Any, rows: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {_renamed(key, rows): _renamed(item, rows) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, rows) for item in value]
    if not isinstance(value, str):
        return value
    name, sign, metric = value.partition("@")
    return rows.get(name, name) + sign + metric
