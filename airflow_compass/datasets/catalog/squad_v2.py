"""SQuAD 2.0: a span of the passage, or none, development split."""

from airflow_compass.datasets.catalog.helpers.protocols import short_answer
from airflow_compass.datasets.catalog.helpers.shapes import add_columns, read_squad
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("rajpurkar/squad_v2", "3ffb306f725f7d2ce8394bc1873b24868140c412")
SAMPLE = GitHub("chrischute/squad", "85623adeb9e6639f145081fea9cae2d8f3a26379")
NO_ANSWER = ["unanswerable"]

ENTRY = Entry(
    name="squad_v2",
    title="SQuAD 2.0",
    category="reading",
    licence="CC-BY-SA-4.0",
    citation="Rajpurkar et al. 2018",
    source=SOURCE,
    checked="sample",
    size=11873,
    rows=lambda _: add_columns(SOURCE.rows("validation"), answer=lambda row: row["answers"]["text"] or NO_ANSWER),
    sample_rows=lambda _: add_columns(
        read_squad(SAMPLE.file("data/dev-v2.0.json")), answer=lambda row: row["answer"] or NO_ANSWER
    ),
    **short_answer(
        "Passage: {context}\nQuestion: {question}\nAnswer:",
        instruction='Answer with words from the passage, or with "unanswerable" if it does not say.',
    ),
)
