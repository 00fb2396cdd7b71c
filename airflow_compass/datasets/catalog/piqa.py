"""PIQA: which of two ways reaches a physical goal, development split."""

from airflow_compass.datasets.catalog.helpers.protocols import cloze
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("mosaicml/llm-foundry", "8c8dd48f72168c5d51e2f7b151595892a8fba43d")


def _rows(_: str) -> list[Row]:
    rows = SOURCE.rows("scripts/eval/local_data/commonsense_reasoning/piqa.jsonl")
    return add_columns(rows, question=lambda row: row["query"].removeprefix("Question: ").removesuffix("\n"))


ENTRY = Entry(
    name="piqa",
    title="PIQA",
    category="commonsense",
    licence="AFL-3.0",
    citation="Bisk et al. 2020",
    source=SOURCE,
    checked="complete",
    size=1838,
    rows=_rows,
    **cloze("Question: {question}\nAnswer:", choices=["choices"], answer="gold", answer_is="index_from_0"),
)
