"""Translating the postprocessor that strips a model's reasoning into the model's `reasoning` markers."""

import re
from typing import Any

from airflow_compass.errors import InputError
from airflow_compass.opencompass.configs.sections import ConfigSection

Markers = dict[str, str]

_POSTPROCESSOR = "extract_non_reasoning_content"
_DEFAULTS = {"think_start_token": "<think>", "think_end_token": "</think>"}
# OpenCompass reads the markers as regular expressions, so configs escape the punctuation in them.
_ESCAPED_PUNCTUATION = re.compile(r"\\([^\w])")
_PATTERN_SYNTAX = re.compile(r"\\\w|\.[*+]|\(\?|\(.*\|.*\)")


def strips_reasoning(postprocessor_type: str) -> bool:
    """Whether it is the postprocessor that strips reasoning, by its function's name or by its name in the registry."""
    return postprocessor_type.replace("-", "_") == _POSTPROCESSOR


def take_markers(postprocessor: ConfigSection) -> Markers | None:
    """Take that postprocessor's arguments. Return None for its default tags, which are always set apart here."""
    start, end = (_take_marker(postprocessor, key) for key in _DEFAULTS)
    postprocessor.reject_rest("It takes think_start_token and think_end_token.")
    if not end.strip():
        raise postprocessor.error("think_end_token is empty. Give the text that closes the reasoning.")
    if [start, end] == list(_DEFAULTS.values()):
        return None
    return {"start": start, "end": end} if start else {"end": end}


def with_dataset_markers(model: dict[str, Any], dataset_markers: list[Markers], where: str) -> dict[str, Any]:
    """Return a spec's model with the markers that its datasets' postprocessors name."""
    if not dataset_markers:
        return model
    markers = model.get("reasoning", dataset_markers[0])
    if any(other != markers for other in dataset_markers):
        raise differing_markers(model["name"], where)
    return model | {"reasoning": markers}


def differing_markers(model_name: str, where: str) -> InputError:
    return InputError(
        f"{where}: the model {model_name!r} is not read with the same think_start_token and think_end_token on all "
        "its datasets. A model has one pair here, so set it in the model's own pred_postprocessor alone."
    )


def _take_marker(postprocessor: ConfigSection, key: str) -> str:
    marker = postprocessor.take(key, _DEFAULTS[key])
    if not isinstance(marker, str) or _PATTERN_SYNTAX.search(_ESCAPED_PUNCTUATION.sub("_", marker)):
        raise postprocessor.error(f"{key}={marker!r} is not supported. Give the marker's own text, and no pattern.")
    return _ESCAPED_PUNCTUATION.sub(r"\1", marker)
