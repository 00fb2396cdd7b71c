"""SciQ: science questions with a supporting passage, test split."""

from airflow_compass.datasets.catalog.helpers.protocols import cloze
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("allenai/sciq", "2c94ad3e1aafab77146f384e23536f97a4849815")
OPTIONS = ["correct_answer", "distractor1", "distractor2", "distractor3"]

ENTRY = Entry(
    name="sciq",
    title="SciQ",
    category="knowledge",
    licence="CC-BY-NC-3.0",
    citation="Welbl et al. 2017",
    source=SOURCE,
    checked="schema",
    size=1000,
    rows=lambda _: add_columns(SOURCE.rows("test"), answer=lambda _: "A"),
    **cloze(
        "{support}\nQuestion: {question}\nAnswer:",
        "{support}\nQuestion: {question}",
        choices=OPTIONS,
        answer_is="letter",
        shuffle=True,
    ),
)
