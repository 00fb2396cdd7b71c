"""AMC 2023: the 40 problems that are usually reported, with whole numbers for answers."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import boxed
from airflow_compass.datasets.shapes import derive

SOURCE = GitHub("QwenLM/Qwen2.5-Math", "a45202bd16f1ec06f433442dc1152d0074773465")

ENTRY = Entry(
    name="amc_2023",
    title="AMC 2023",
    category="math",
    licence="not stated",
    citation="Mathematical Association of America",
    source=SOURCE,
    checked="complete",
    size=40,
    rows=lambda _: derive(SOURCE.rows("evaluation/data/amc23/test.jsonl"), answer=lambda row: f"{row['answer']:g}"),
    **boxed(),
)
