"""SQuAD 2.0: a span of the passage, or none, development split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import short_answer
from airflow_compass.datasets.shapes import derive, squad

SOURCE = Hub("rajpurkar/squad_v2", "3ffb306f725f7d2ce8394bc1873b24868140c412")
SAMPLE = GitHub("chrischute/squad", "85623adeb9e6639f145081fea9cae2d8f3a26379")
NONE = ["unanswerable"]

ENTRY = Entry(
    name="squad_v2",
    title="SQuAD 2.0",
    category="reading",
    licence="CC-BY-SA-4.0",
    citation="Rajpurkar et al. 2018",
    source=SOURCE,
    checked="sample",
    size=11873,
    rows=lambda _: derive(SOURCE.rows("validation"), answer=lambda row: row["answers"]["text"] or NONE),
    sample_rows=lambda _: derive(squad(SAMPLE.file("data/dev-v2.0.json")), answer=lambda row: row["answer"] or NONE),
    **short_answer(
        "Passage: {context}\nQuestion: {question}\nAnswer:",
        instruction='Answer with words from the passage, or with "unanswerable" if it does not say.',
    ),
)
