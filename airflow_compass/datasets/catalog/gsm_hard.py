"""GSM-Hard: GSM8K's problems with large numbers, right within 0.001."""

from airflow_compass.datasets.catalog.helpers.protocols import numeric_answer
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("reasoning-machines/pal", "f81ca2a9777f002f98a6b4d0f10b61bd5c8feb02")

ENTRY = Entry(
    name="gsm_hard",
    title="GSM-Hard",
    category="math",
    licence="Apache-2.0",
    citation="Gao et al. 2023",
    source=SOURCE,
    checked="complete",
    size=1319,
    rows=lambda _: SOURCE.rows("datasets/gsmhardv2.jsonl"),
    **numeric_answer("{input}", answer="target", scorer={"number": {"tolerance": 0.001}}),
)
