"""Translating OpenCompass's custom datasets: a file of rows, with settings from a config, flags or its .meta.json."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.files.text_files import read_text
from airflow_compass.datasets.prompts.options import names_an_option
from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.errors import InputError, no_such_file, suggest
from airflow_compass.opencompass.custom_prompts import translate_prompt
from airflow_compass.records import LETTERS
from airflow_compass.store import Location

_KEYS = (
    "abbr",
    "path",
    "meta_path",
    "data_type",
    "infer_method",
    "input_columns",
    "output_column",
    "options",
    "human_prompt",
    "bot_prompt",
    "template",
    "test_range",
    "evaluator",
    "evaluator_kwargs",
    "n",
    "k",
    "encoding",
    "sheet",
)
_TEXT_KEYS = ("abbr", "output_column", "human_prompt", "bot_prompt", "encoding")
_COLUMN_LIST_KEYS = ("input_columns", "options")
_ALLOWED_VALUES = {"data_type": ("mcq", "qa", "circular-mcq"), "infer_method": ("gen", "ppl")}
_SCORER_OF_EVALUATOR = {
    "AccEvaluator": "exact",
    "OptionSimAccEvaluator": "choice",
    "CircularOptionSimAccEvaluator": "choice",
    "CircularEvaluator": "choice",
    "MATHVerifyEvaluator": "math",
}


def translate_custom_dataset(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return a custom dataset as a spec's dataset.

    The keys that are passed beat those of the .meta.json, which beat what the rows suggest.
    """
    overrides = _validate_keys(keys, "A custom dataset")
    if "path" not in overrides:
        raise InputError("A dataset without a 'type' is a custom one, and needs the 'path' of its file.")
    meta = read_meta(overrides) | overrides
    path = str(meta["path"])

    expected_columns = ["question", "answer"]
    if meta.get("output_column"):
        expected_columns.append(meta["output_column"])
    rows = read_rows(path, meta.get("encoding"), expected_columns, meta.get("sheet"))
    columns = Columns(rows, path)
    for name in meta.get("input_columns", ()):
        columns.require(name, "input_columns")
    answer = columns.require(meta.get("output_column", "answer"), "output_column")
    options = _option_columns(meta, rows, columns, answer)

    method = meta.get("infer_method", "gen")
    if method == "ppl" and not options:
        raise InputError(f"{path}: ppl compares options, and a qa dataset has none. Use the method gen.")
    circular = meta.get("data_type") == "circular-mcq"
    option_count_varies = any(row.values.get(option) in (None, "") for row in rows for option in options)
    dataset = {
        "name": meta.get("abbr") or Location.of(path).name.partition(".")[0],
        "path": path,
        "encoding": meta.get("encoding"),
        "sheet": meta.get("sheet"),
        "meta": False,
        "method": method,
        "answer": answer,
        "choices": options,
        **translate_prompt(meta, options, circular=circular, option_count_varies=option_count_varies),
        "scorer": _translate_evaluator(meta, has_options=bool(options), circular=circular),
        "first": _first_rows(meta),
        "repeats": meta.get("n"),
        "k": as_k_list(meta.get("k")),
    }
    return {key: value for key, value in dataset.items() if value is not None}


def read_meta(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Read the file that `meta_path` names, or else the .meta.json beside `path`, if there is one."""
    url = str(keys.get("meta_path") or f"{keys['path']}.meta.json")
    if not Location.of(url).exists():
        if "meta_path" in keys:
            raise no_such_file("The dataset's meta file", url)
        return {}
    try:
        meta = json.loads(read_text(url))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{url}: not valid JSON: {error}") from None
    if not isinstance(meta, dict):
        raise InputError(f'{url}: expected one object, such as {{"data_type": "qa"}}.')
    return _validate_keys(meta, url)


def parse_test_range(test_range: object) -> int | None:
    """Return N for "[:N]", and None for "[:]". Raises `ValueError` for any other range."""
    match = re.fullmatch(r"\[0?:(\d*)\]", str(test_range).replace(" ", ""))
    if match is None:
        raise ValueError(f"the test_range {test_range!r} is not supported")
    return int(match[1]) if match[1] else None


def as_k_list(k: Any) -> Any:
    """Return the `k` of pass@k as a spec takes it. OpenCompass also takes a single number."""
    return [k] if isinstance(k, int) else k


def _validate_keys(keys: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return the keys that have a value, or raise if one is unknown or its value is not allowed."""
    settings = {key: value for key, value in keys.items() if value is not None}
    if isinstance(settings.get("input_columns"), str):
        settings["input_columns"] = [settings["input_columns"]]
    for key, value in settings.items():
        if key not in _KEYS:
            raise InputError(f"{where}: unknown key {key!r}. {suggest(key, _KEYS)}")
        if key in _ALLOWED_VALUES and value not in _ALLOWED_VALUES[key]:
            raise InputError(f"{where}: {key} is {value!r}. Use one of {', '.join(_ALLOWED_VALUES[key])}.")
        if key in _COLUMN_LIST_KEYS and not _is_list_of_names(value):
            raise InputError(f"{where}: {key} must be a list of column names.")
        if key in _TEXT_KEYS and not isinstance(value, str):
            raise InputError(f"{where}: {key} must be text, but is {value!r}.")
    return settings


def _is_list_of_names(value: Any) -> bool:
    return isinstance(value, Sequence) and all(isinstance(name, str) for name in value)


def _option_columns(meta: Mapping[str, Any], rows: Sequence[Row], columns: Columns, answer: str) -> list[str]:
    """Return the columns that hold a question's options, or none for a dataset of open questions."""
    data_type = meta.get("data_type")
    if data_type == "qa":
        return []
    letters = list(meta.get("options") or itertools.takewhile(columns.find, LETTERS))
    if letters != list(LETTERS[: len(letters)]):
        raise InputError(f"{columns.file}: options is {letters}. Name the options' columns A, B, C and so on.")
    options = [columns.require(letter, "options") for letter in letters]
    if len(options) < 2:
        if data_type:
            raise InputError(
                f"{columns.file}: the type {data_type} needs the columns A and B. Add them, or use the type qa."
            )
        return []
    if data_type or "options" in meta or options == letters:
        return options
    # Columns named a and b are options only if the answers say so.
    answers_naming_one = sum(names_an_option(row, options, answer) for row in rows)
    return options if answers_naming_one >= len(rows) / 2 else []


def _translate_evaluator(meta: Mapping[str, Any], *, has_options: bool, circular: bool) -> str | dict[str, Any]:
    """Return the spec's `scorer`. The `evaluator` may name one of OpenCompass's classes, or one of our scorers."""
    evaluator = str(meta.get("evaluator", ""))
    if evaluator.endswith("Evaluator"):
        class_name = evaluator.rpartition(".")[2]
        if class_name not in _SCORER_OF_EVALUATOR:
            raise InputError(
                f"{meta['path']}: the evaluator {class_name} is not supported. "
                f"Use one of {', '.join(_SCORER_OF_EVALUATOR)}, or a scorer of ours, such as f1."
            )
        # Under ppl, the prediction is the likeliest option whatever the evaluator.
        scorer = "choice" if meta.get("infer_method") == "ppl" else _SCORER_OF_EVALUATOR[class_name]
    elif evaluator:
        scorer = evaluator
    else:
        scorer = "choice" if has_options else "exact"
    settings = dict(meta.get("evaluator_kwargs", {}))
    settings.pop("options", None)
    if circular:
        settings["circular"] = True
    return {scorer: settings} if settings else scorer


def _first_rows(meta: Mapping[str, Any]) -> int | None:
    try:
        return parse_test_range(meta.get("test_range", "[:]"))
    except ValueError as error:
        raise InputError(
            f"{meta['path']}: {error}. "
            "Take the first rows with '[:N]', or put the rows that you want in a file of their own."
        ) from None
