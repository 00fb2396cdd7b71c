"""GPQA Diamond: graduate-level science. The file lists the right option first, so the options are shuffled."""

from airflow_compass.datasets.catalog.helpers.protocols import choice_with_reasoning
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("Idavidrein/gpqa", "90b8e5be2b1d3d2dbfe016cdab47981150600c4a", gated=True)
OPTIONS = ["Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3"]

ENTRY = Entry(
    name="gpqa",
    title="GPQA Diamond",
    category="knowledge",
    licence="CC-BY-4.0",
    citation="Rein et al. 2023",
    source=SOURCE,
    checked="schema",
    size=198,
    rows=lambda _: add_columns(SOURCE.rows("train", "gpqa_diamond"), answer=lambda _: "A"),
    **choice_with_reasoning("Question: {Question}", choices=OPTIONS, answer_is="letter", shuffle=True),
)
