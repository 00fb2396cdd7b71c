"""OlymMATH: olympiad problems at two levels, in English and Chinese."""

from airflow_compass.datasets.catalog.helpers.protocols import boxed_answer
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("RUCAIBox/OlymMATH", "94e19ffb8b7b7abe0f10f0015620c2e1eb57bf67")

ENTRY = Entry(
    name="olymmath",
    title="OlymMATH",
    category="math",
    licence="MIT",
    citation="Sun et al. 2025",
    source=SOURCE,
    checked="complete",
    size=400,
    subsets=SOURCE.names("data/OlymMATH-", ".jsonl"),
    rows=lambda part: SOURCE.rows(f"data/OlymMATH-{part}.jsonl"),
    **boxed_answer(max_tokens=8192),
)
