"""StrategyQA: yes-or-no questions that take several unstated steps, in BIG-bench's form."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import reasoned
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import YES_NO, derive, labelled

SOURCE = GitHub("kojima-takeshi188/zero_shot_cot", "5ef330fcdeec0cd26aee27943504f91f8ec1c33c")


def _rows(_: str) -> list[Row]:
    rows = derive(SOURCE.rows("dataset/StrategyQA/task.json"), label=lambda row: bool(row["target_scores"]["Yes"]))
    return labelled(rows, YES_NO)


ENTRY = Entry(
    name="strategyqa",
    title="StrategyQA",
    category="reasoning",
    licence="MIT",
    citation="Geva et al. 2021",
    source=SOURCE,
    checked="complete",
    size=2290,
    rows=_rows,
    **reasoned("Question: {input}"),
)
