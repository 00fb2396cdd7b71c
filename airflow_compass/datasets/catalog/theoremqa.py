"""TheoremQA: applying theorems of science and mathematics. Pictures are left out, and decimals are right within 4%."""

from collections.abc import Mapping
from typing import Any

from airflow_compass.datasets.catalog.helpers.protocols import boxed_answer
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("TIGER-AI-Lab/TheoremQA", "acfc9686aa9b49f3c8f189364a9a9ee9c53da039")
ANSWER_TYPES = ["bool", "float", "integer", "list of float", "list of integer", "option"]


def _rows(answer_type: str) -> list[Row]:
    rows = (row for row in SOURCE.rows("theoremqa_test.json") if row["Answer_type"] == answer_type)
    return add_columns(rows, answer=lambda row: str(row["Answer"]))


def _scorer(answer_type: str) -> Mapping[str, Any]:
    if answer_type in ("bool", "option"):
        return {"scorer": {"exact": {"read": "stated", "ignore_case": True, "ignore_punctuation": True}}}
    tolerance = 0.04 if "float" in answer_type else 0.0
    return {"scorer": {"math": {"relative_tolerance": tolerance}}}


ENTRY = Entry(
    name="theoremqa",
    title="TheoremQA",
    category="math",
    licence="MIT",
    citation="Chen et al. 2023",
    source=SOURCE,
    checked="complete",
    size=800,
    subsets=ANSWER_TYPES,
    rows=_rows,
    for_subset=_scorer,
    **boxed_answer("{Question}\nThe answer is a number, a list of numbers, True or False, or an option such as (a)."),
)
