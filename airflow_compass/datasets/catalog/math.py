"""MATH: competition problems, test split. The reference is the solution's last box."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import boxed
from airflow_compass.datasets.shapes import derive
from airflow_compass.scoring.stated import boxes

SOURCE = GitHub("Zhuofeng-Li/math-evaluation-harness", "1b9885d817962a8494728376625ce6605772edbd")

ENTRY = Entry(
    name="math",
    title="MATH",
    category="math",
    licence="MIT",
    citation="Hendrycks et al. 2021",
    source=SOURCE,
    checked="complete",
    size=5000,
    rows=lambda _: derive(SOURCE.rows("data/math/test.jsonl"), answer=lambda row: boxes(row["solution"])[-1][2]),
    **boxed(),
)
