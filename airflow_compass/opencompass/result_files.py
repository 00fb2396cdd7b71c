"""Recovering OpenCompass's verdict on each prediction from a file under results/."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from airflow_compass.errors import InputError

_AVERAGED_METRIC = re.compile(r"(?P<metric>.*) \((?P<repeats>\d+) runs average\)")
_VERDICT_KEYS = ("correct", "is_correct", "cascade_correct")
_ANSWER_KEYS = ("parsed", "pred", "predictions")
# Some evaluators round their score to two decimals.
_SCORE_TOLERANCE = 0.006


class GradedAnswer(NamedTuple):
    """What OpenCompass extracted from one prediction, and whether it counted that as correct."""

    answer: str
    is_correct: bool


@dataclass(frozen=True)
class GradedResult:
    """A metric of OpenCompass's, and the answers whose share of correct ones it is."""

    metric: str
    answers: list[GradedAnswer]


def count_repeats(result: Mapping[str, Any]) -> int:
    """Return how often each question was asked, which only the names of the metrics tell."""
    for key in result:
        if averaged := _AVERAGED_METRIC.fullmatch(key):
            return int(averaged["repeats"])
    return 1


def read_grades(result: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> GradedResult:
    """Return OpenCompass's verdict on each record.

    Raises:
        InputError: There is no result, or its verdicts do not add up to its first score. The message is a clause.
    """
    if not result:
        raise InputError("OpenCompass has not scored it")
    entries = _detail_entries(result, records)
    answers = [answer for entry in entries if (answer := _graded_answer(entry)) is not None]
    # Of a circular dataset's scores, only acc_circular counts every record.
    key = next((key for key in ("acc_circular", *result) if isinstance(result.get(key), int | float)), None)
    if key is not None and len(answers) == len(records):
        score = 100 * fmean(answer.is_correct for answer in answers)
        if math.isclose(result[key], score, abs_tol=_SCORE_TOLERANCE):
            averaged = _AVERAGED_METRIC.fullmatch(key)
            return GradedResult(averaged["metric"] if averaged else key, answers)
    raise InputError("its result's details do not add up to its first score")


def _detail_entries(result: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> Sequence[Any]:
    """Return an entry for each record, from whichever shape the result's evaluator gave its details."""
    details = result.get("details")
    if isinstance(details, dict):
        return [entry for key, entry in details.items() if key.isdigit()]
    if isinstance(details, list) and all(isinstance(entry, dict) and "example_abbr" in entry for entry in details):
        # Each field of a question's entry is a list over its repeats.
        repeats = count_repeats(result)
        return [
            {
                key: values[repeat]
                for key, values in entry.items()
                if isinstance(values, list) and len(values) == repeats
            }
            for repeat in range(repeats)
            for entry in details
        ]
    return details or [{"predictions": record["prediction"], "references": record.get("gold")} for record in records]


def _graded_answer(entry: Any) -> GradedAnswer | None:
    if not isinstance(entry, dict):
        return None
    answer = next((entry[key] for key in _ANSWER_KEYS if key in entry), "")
    verdict = next((entry[key] for key in _VERDICT_KEYS if key in entry), None)
    if verdict is not None:
        return GradedAnswer(str(answer or ""), bool(verdict))
    if "references" in entry:
        return GradedAnswer(str(answer), str(answer) == str(entry["references"]))
    return None
