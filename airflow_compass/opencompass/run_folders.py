"""Reading a run folder of OpenCompass's without the config that made it."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from airflow_compass.errors import InputError
from airflow_compass.opencompass.export.predictions import prediction_files, read_json, read_predictions
from airflow_compass.store import Location

_TIME = re.compile(r"\d{8}_\d{6}")
_AVERAGED = re.compile(r"(.*) \((\d+) runs average\)")
_VERDICT_KEYS = ("correct", "is_correct", "cascade_correct")
_ANSWER_KEYS = ("parsed", "pred", "predictions")


@dataclass(frozen=True)
class Judged:
    metric: str
    verdicts: list[tuple[str, bool]]
    """What was extracted from each record, and whether it was right."""


class ForeignRun:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.models = [name for name in (location / "predictions").names() if self.datasets(name)]
        tables = [name for name in (location / "summary").names() if re.fullmatch(r"summary_.*\.csv", name)]
        times = (found[0] for name in (location.name, *tables) if (found := _TIME.search(name)))
        self.time = next(times, None)
        self.versions = {
            row[0]: row[1]
            for name in tables
            for row in csv.reader((location / f"summary/{name}").read().decode(errors="replace").splitlines())
            if len(row) > 1 and row[1] != "-"
        }

    def datasets(self, model: str) -> list[str]:
        """A name such as sums_0 is a part of sums, unless it has a result of its own."""
        names = _stems(self.location / f"predictions/{model}")
        scored = set(_stems(self.location / f"results/{model}"))
        whole = {name: found[1] for name in names if name not in scored and (found := re.fullmatch(r"(.+)_\d+", name))}
        return list(dict.fromkeys(whole[name] if f"{whole.get(name)}_0" in whole else name for name in names))

    def records(self, model: str, dataset: str) -> list[dict[str, Any]]:
        files = prediction_files(self.location / f"predictions/{model}", dataset, self.datasets(model))
        return [record for file in files for record in read_predictions(file)]

    def result(self, model: str, dataset: str) -> dict[str, Any]:
        file = self.location / f"results/{model}/{dataset}.json"
        return read_json(file) if file.exists() else {}


def repeats_in(result: Mapping[str, Any]) -> int:
    return next((int(found[2]) for key in result if (found := _AVERAGED.fullmatch(key))), 1)


def judged_by_opencompass(result: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> Judged:
    """Its verdict on each record. They are trusted only if they add up to a score that it states."""
    if not result:
        raise InputError("OpenCompass has not scored it")
    verdicts = list(_verdicts(result.get("details"), records, repeats_in(result)))
    if len(verdicts) == len(records):
        score = 100 * fmean(right for _, right in verdicts)
        # Of a circular dataset's scores, only this one counts every record.
        keys = [key for key in ("acc_circular", *result) if isinstance(result.get(key), int | float)]
        if keys and math.isclose(result[keys[0]], score, abs_tol=0.006):
            return Judged(found[1] if (found := _AVERAGED.fullmatch(keys[0])) else keys[0], verdicts)
    raise InputError("its result's details do not add up to its first score")


def _verdicts(details: Any, records: Sequence[Mapping[str, Any]], repeats: int) -> Iterator[tuple[str, bool]]:
    if isinstance(details, dict):
        entries = [own for key, own in details.items() if key.isdigit()]
    elif isinstance(details, list) and all(isinstance(own, dict) and "example_abbr" in own for own in details):
        entries = [
            {key: value[run] for key, value in own.items() if isinstance(value, list) and len(value) == repeats}
            for run in range(repeats)
            for own in details
        ]
    else:
        entries = details or [{"predictions": own["prediction"], "references": own.get("gold")} for own in records]
    for entry in (own for own in entries if isinstance(own, dict)):
        answer = next((entry[key] for key in _ANSWER_KEYS if key in entry), "")
        stated = next((entry[key] for key in _VERDICT_KEYS if key in entry), None)
        if stated is not None:
            yield str(answer or ""), bool(stated)
        elif "references" in entry:
            yield str(answer), str(answer) == str(entry["references"])


def _stems(folder: Location) -> list[str]:
    return [
        name.removesuffix(".json")
        for name in folder.names()
        if name.endswith(".json") and not name.startswith(("tmp_", "."))
    ]
