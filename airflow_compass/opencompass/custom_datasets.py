"""OpenCompass's custom datasets: a file of rows, its .meta.json, and the prompts that it gets by default."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.datasets.prompts.options import names_an_option
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.datasets.files.text_files import read_text
from airflow_compass.errors import InputError, no_such_file, suggest
from airflow_compass.opencompass.custom_prompts import prompt_keys
from airflow_compass.records import LETTERS
from airflow_compass.store import Location

_KEYS = (
    *("abbr", "path", "meta_path", "data_type", "infer_method", "input_columns", "output_column", "options"),
    *("human_prompt", "bot_prompt", "template", "test_range", "evaluator", "evaluator_kwargs", "n", "k", "encoding"),
    "sheet",
)
_ONE_OF = {"data_type": ("mcq", "qa", "circular-mcq"), "infer_method": ("gen", "ppl")}
_SCORERS = {
    "AccEvaluator": "exact",
    "OptionSimAccEvaluator": "choice",
    "CircularOptionSimAccEvaluator": "choice",
    "CircularEvaluator": "choice",
    "MATHVerifyEvaluator": "math",
}


def custom_dataset(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A spec's dataset. The given keys beat those of the .meta.json, which beat what the rows suggest."""
    given = _checked(keys, "A custom dataset")
    if "path" not in given:
        raise InputError("A dataset without a 'type' is a custom one, and needs the 'path' of its file.")
    meta = read_meta(given) | given
    path = str(meta["path"])
    expected = ["question", "answer", *filter(None, [meta.get("output_column")])]
    rows = read_rows(path, meta.get("encoding"), expected, meta.get("sheet"))
    columns = Columns(rows, path)
    for name in meta.get("input_columns", ()):
        columns.require(name, "input_columns")
    answer = columns.require(meta.get("output_column", "answer"), "output_column")
    options = _option_columns(meta, rows, columns, answer)
    method, circular = meta.get("infer_method", "gen"), meta.get("data_type") == "circular-mcq"
    if method == "ppl" and not options:
        raise InputError(f"{path}: ppl compares options, and a qa dataset has none. Use the method gen.")
    ragged = any(row.values.get(option) in (None, "") for row in rows for option in options)
    dataset = {
        "name": meta.get("abbr") or Location.of(path).name.partition(".")[0],
        "path": path,
        "encoding": meta.get("encoding"),
        "sheet": meta.get("sheet"),
        "meta": False,
        "method": method,
        "answer": answer,
        "choices": options,
        **prompt_keys(meta, options, circular=circular, ragged=ragged),
        "scorer": _scorer(meta, options, circular=circular),
        "first": _first_rows(meta),
        "repeats": meta.get("n"),
        "k": [meta["k"]] if isinstance(meta.get("k"), int) else meta.get("k"),
    }
    return {key: value for key, value in dataset.items() if value is not None}


def _checked(keys: Mapping[str, Any], where: str) -> dict[str, Any]:
    given = {key: value for key, value in keys.items() if value is not None}
    for key, value in given.items():
        if key not in _KEYS:
            raise InputError(f"{where}: unknown key {key!r}. {suggest(key, _KEYS)}")
        if value not in _ONE_OF.get(key, [value]):
            raise InputError(f"{where}: {key} is {value!r}. Use one of {', '.join(_ONE_OF[key])}.")
        if key in ("input_columns", "options"):
            given[key] = [value] if key == "input_columns" and isinstance(value, str) else value
            if not isinstance(given[key], Sequence) or not all(isinstance(name, str) for name in given[key]):
                raise InputError(f"{where}: {key} must be a list of column names.")
        elif key in ("abbr", "output_column", "human_prompt", "bot_prompt", "encoding") and not isinstance(value, str):
            raise InputError(f"{where}: {key} must be text, but is {value!r}.")
    return given


def read_meta(given: Mapping[str, Any]) -> dict[str, Any]:
    url = str(given.get("meta_path") or f"{given['path']}.meta.json")
    if not Location.of(url).exists():
        if "meta_path" in given:
            raise no_such_file("The dataset's meta file", url)
        return {}
    try:
        meta = json.loads(read_text(url))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{url}: not valid JSON: {error}") from None
    if not isinstance(meta, dict):
        raise InputError(f'{url}: expected one object, such as {{"data_type": "qa"}}.')
    return _checked(meta, url)


def _option_columns(meta: Mapping[str, Any], rows: Sequence[Row], columns: Columns, answer: str) -> list[str]:
    kind = meta.get("data_type")
    if kind == "qa":
        return []
    letters = list(meta.get("options") or itertools.takewhile(columns.find, LETTERS))
    if letters != list(LETTERS[: len(letters)]):
        raise InputError(f"{columns.file}: options is {letters}. Name the options' columns A, B, C and so on.")
    found = [columns.require(letter, "options") for letter in letters]
    if kind and len(found) < 2:
        raise InputError(f"{columns.file}: the type {kind} needs the columns A and B. Add them, or use the type qa.")
    if len(found) < 2:
        return []
    # Columns named a and b are options only if the answers say so.
    certain = kind or "options" in meta or found == letters
    return found if certain or sum(names_an_option(row, found, answer) for row in rows) >= len(rows) / 2 else []


def _scorer(meta: Mapping[str, Any], options: Sequence[str], *, circular: bool) -> str | dict[str, Any]:
    given, settings = str(meta.get("evaluator", "")), dict(meta.get("evaluator_kwargs", {}))
    name = given or ("choice" if options else "exact")
    if given.endswith("Evaluator"):
        if (short := given.rpartition(".")[2]) not in _SCORERS:
            raise InputError(
                f"{meta['path']}: the evaluator {short} is not supported. "
                f"Use one of {', '.join(_SCORERS)}, or a scorer of ours, such as f1."
            )
        # Under ppl, the prediction is the likeliest option whatever the evaluator.
        name = "choice" if meta.get("infer_method") == "ppl" else _SCORERS[short]
    settings.pop("options", None)
    settings |= {"circular": True} if circular else {}
    return {name: settings} if settings else name


def _first_rows(meta: Mapping[str, Any]) -> int | None:
    if "test_range" not in meta:
        return None
    if found := re.fullmatch(r"\[0?:(\d*)\]", str(meta["test_range"]).replace(" ", "")):
        return int(found[1]) if found[1] else None
    raise InputError(
        f"{meta['path']}: the test_range {meta['test_range']!r} is not supported. "
        "Take the first rows with '[:N]', or put the rows that you want in a file of their own."
    )
