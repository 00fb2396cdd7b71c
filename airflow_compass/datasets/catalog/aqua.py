"""AQuA-RAT: algebra word problems with five options, test split."""

import re

from airflow_compass.datasets.catalog.helpers.protocols import choice_with_reasoning
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("google-deepmind/AQuA", "26b64ed1f22208c6742f47df547dfd65088ec30d")


def _rows(split: str) -> list[Row]:
    return add_columns(
        SOURCE.rows(f"{split}.json"), options=lambda row: [re.sub(r"^[A-E]\)", "", option) for option in row["options"]]
    )


ENTRY = Entry(
    name="aqua",
    title="AQuA-RAT",
    category="math",
    licence="Apache-2.0",
    citation="Ling et al. 2017",
    source=SOURCE,
    checked="complete",
    size=254,
    rows=lambda _: _rows("test"),
    examples=lambda _: _rows("dev"),
    **choice_with_reasoning(answer="correct", answer_is="letter", solution="{rationale}"),
)
