"""LAB-Bench LitQA2: findings from recent biology papers, without retrieval."""

from airflow_compass.datasets.catalog.helpers.protocols import choice_with_reasoning
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("futurehouse/lab-bench", "5c77cec648430f30611808808861eb86f81d5eaa")
UNSURE = "There is not enough information to answer"

ENTRY = Entry(
    name="litqa2",
    title="LAB-Bench LitQA2",
    category="knowledge",
    licence="CC-BY-SA-4.0",
    citation="Laurent et al. 2024",
    source=SOURCE,
    checked="schema",
    size=199,
    rows=lambda _: add_columns(
        SOURCE.rows("train", "LitQA2"),
        options=lambda row: [row["ideal"], *row["distractors"], UNSURE],
        answer=lambda _: "A",
    ),
    **choice_with_reasoning(answer_is="letter", shuffle=True),
)
