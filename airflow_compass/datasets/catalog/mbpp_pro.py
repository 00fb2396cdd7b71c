"""MBPP Pro: an MBPP problem, and a harder one that calls its solution."""

from airflow_compass.datasets.catalog.helpers.protocols import two_code_problems
from airflow_compass.datasets.catalog.helpers.shapes import from_code_pro_format
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("CodeEval-Pro/CodeEval-Pro", "36f292eafc597b38535fbc8b4aafea8e5c654e3c")

ENTRY = Entry(
    name="mbpp_pro",
    title="MBPP Pro",
    category="code",
    licence="MIT",
    citation="Yu et al. 2024",
    source=SOURCE,
    checked="complete",
    size=378,
    rows=lambda _: from_code_pro_format(SOURCE.rows("dataset/mbpp_pro.json")),
    **two_code_problems(),
)
