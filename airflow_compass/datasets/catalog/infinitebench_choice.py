"""InfiniteBench, En.MC: questions on whole novels."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.readers import read_rows

SOURCE = Hub("xinrongzhang2022/InfiniteBench", "90f0394333616266d9fe85824ceaf505093cbaa5")

ENTRY = Entry(
    name="infinitebench_choice",
    title="InfiniteBench, En.MC",
    category="long_context",
    licence="MIT",
    citation="Zhang et al. 2024",
    source=SOURCE,
    checked="schema",
    size=229,
    rows=lambda _: add_columns(
        read_rows(SOURCE.file("longbook_choice_eng.jsonl")), answer=lambda row: row["answer"][0]
    ),
    **multiple_choice("{context}\n\nQuestion: {input}", answer_is="text"),
)
