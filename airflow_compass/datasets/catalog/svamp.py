"""SVAMP: small variations on elementary word problems."""

from airflow_compass.datasets.catalog.helpers.protocols import numeric_answer
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("arkilpatel/SVAMP", "689d7ccac74b9983a2ac7cc3b264f441b99e7c53")

ENTRY = Entry(
    name="svamp",
    title="SVAMP",
    category="math",
    licence="MIT",
    citation="Patel et al. 2021",
    source=SOURCE,
    checked="complete",
    size=1000,
    rows=lambda _: SOURCE.rows("SVAMP.json"),
    **numeric_answer("{Body} {Question}", answer="Answer"),
)
