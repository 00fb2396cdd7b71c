"""HumanEval Pro: a HumanEval problem, and a harder one that calls its solution."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import TWO_PROBLEMS
from airflow_compass.datasets.shapes import self_invoking

SOURCE = GitHub("CodeEval-Pro/CodeEval-Pro", "36f292eafc597b38535fbc8b4aafea8e5c654e3c")

ENTRY = Entry(
    name="humaneval_pro",
    title="HumanEval Pro",
    category="code",
    licence="MIT",
    citation="Yu et al. 2024",
    source=SOURCE,
    checked="complete",
    size=164,
    rows=lambda _: self_invoking(SOURCE.rows("dataset/humaneval_pro.json")),
    **TWO_PROBLEMS,
)
