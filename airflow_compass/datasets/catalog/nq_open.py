"""Natural Questions, open: real search queries with short answers, development split."""

from airflow_compass.datasets.catalog.helpers.protocols import short_answer
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("google-research-datasets/natural-questions", "fb26a3073b1fe636c97302890a27b491d6530130")

ENTRY = Entry(
    name="nq_open",
    title="Natural Questions, open",
    category="knowledge",
    licence="CC-BY-SA-3.0",
    citation="Kwiatkowski et al. 2019; Lee et al. 2019",
    source=SOURCE,
    checked="complete",
    size=3610,
    rows=lambda _: SOURCE.rows("nq_open/NQ-open.dev.jsonl"),
    **short_answer(scorer={"f1": {"exact_first": True}}),
)
