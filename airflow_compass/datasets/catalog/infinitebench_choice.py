"""InfiniteBench, En.MC: questions on whole novels."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.shapes import derive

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
    rows=lambda _: derive(read_rows(SOURCE.file("longbook_choice_eng.jsonl")), answer=lambda row: row["answer"][0]),
    **lettered("{context}\n\nQuestion: {input}", answer_is="text"),
)
