"""HumanEval: Python functions from their docstrings."""

from airflow_compass.datasets.catalog.helpers.protocols import code_completion
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("openai/human-eval", "6d43fb980f9fee3c892a914eda09951f772ad10d")

ENTRY = Entry(
    name="humaneval",
    title="HumanEval",
    category="code",
    licence="MIT",
    citation="Chen et al. 2021",
    source=SOURCE,
    checked="complete",
    size=164,
    rows=lambda _: SOURCE.rows("data/HumanEval.jsonl.gz"),
    **code_completion(id="task_id"),
)
