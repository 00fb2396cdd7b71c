"""TheoremQA: applying theorems of science and mathematics. Pictures are left out, and decimals are right within 4%."""

from collections.abc import Mapping
from typing import Any

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import boxed
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive

SOURCE = GitHub("TIGER-AI-Lab/TheoremQA", "acfc9686aa9b49f3c8f189364a9a9ee9c53da039")
KINDS = ["bool", "float", "integer", "list of float", "list of integer", "option"]


def _rows(kind: str) -> list[Row]:
    rows = (row for row in SOURCE.rows("theoremqa_test.json") if row["Answer_type"] == kind)
    return derive(rows, answer=lambda row: str(row["Answer"]))


def _scorer(kind: str) -> Mapping[str, Any]:
    if kind in ("bool", "option"):
        return {"scorer": {"exact": {"read": "stated", "ignore_case": True, "ignore_punctuation": True}}}
    return {"scorer": {"math": {"relative_tolerance": 0.04 * ("float" in kind)}}}


ENTRY = Entry(
    name="theoremqa",
    title="TheoremQA",
    category="math",
    licence="MIT",
    citation="Chen et al. 2023",
    source=SOURCE,
    checked="complete",
    size=800,
    subsets=KINDS,
    rows=_rows,
    for_subset=_scorer,
    **boxed("{Question}\nThe answer is a number, a list of numbers, True or False, or an option such as (a)."),
)
