"""SecQA: textbook questions on computer security, test split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("zefang-liu/secqa", "d00a07484283be5602e2bae36dbefdaaf555a9fb")

ENTRY = Entry(
    name="secqa",
    title="SecQA",
    category="knowledge",
    licence="CC-BY-NC-SA-4.0",
    citation="Liu 2023",
    source=SOURCE,
    checked="schema",
    size=210,
    subsets=["secqa_v1", "secqa_v2"],
    rows=lambda version: SOURCE.rows("test", version),
    **multiple_choice("Question: {Question}", choices=list("ABCD"), answer="Answer", answer_is="letter"),
)
