"""MATH-500: OpenAI's 500 held-out problems of MATH."""

from airflow_compass.datasets.catalog.helpers.protocols import boxed_answer
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("Zhuofeng-Li/math-evaluation-harness", "1b9885d817962a8494728376625ce6605772edbd")

ENTRY = Entry(
    name="math_500",
    title="MATH-500",
    category="math",
    licence="MIT",
    citation="Lightman et al. 2023",
    source=SOURCE,
    checked="complete",
    size=500,
    rows=lambda _: SOURCE.rows("data/math500/test.jsonl"),
    **boxed_answer(),
)
