"""SimpleQA: short questions on obscure facts."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("figlin/Pipeline-for-PromptHallucinationReductions", "924c31f00c806d62d532cf623fa3b8b3ce2d6d06")

ENTRY = Entry(
    name="simpleqa",
    title="SimpleQA",
    category="factuality",
    licence="MIT",
    citation="Wei et al. 2024",
    source=SOURCE,
    checked="complete",
    size=4326,
    rows=lambda _: SOURCE.rows("data/simple_qa_test_set.csv"),
    departure="The judge's prompt is not the authors', but it gives their three grades.",
    settings={"prompt": "{problem}", "answer": "answer", "scorer": {"judge": {"not_attempted": True}}},
    max_tokens=1024,
)
