"""MATH 401: plain arithmetic, right within 0.001."""

from airflow_compass.datasets.catalog.helpers.protocols import numeric_answer
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("GanjinZero/math401-llm", "3def7f1fc44246a93b1d61fed1ae0b4e1aaaf6c7")

ENTRY = Entry(
    name="math_401",
    title="MATH 401",
    category="math",
    licence="not stated",
    citation="Yuan et al. 2023",
    source=SOURCE,
    checked="complete",
    size=401,
    rows=lambda _: SOURCE.rows("math401.json"),
    **numeric_answer("{query}", answer="response", scorer={"number": {"tolerance": 0.001}}),
)
