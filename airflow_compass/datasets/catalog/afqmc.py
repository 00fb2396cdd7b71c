"""AFQMC: whether two customer questions mean the same, development split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import CHINESE_YES_NO, labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="afqmc",
    title="AFQMC",
    category="chinese",
    licence="not stated",
    citation="Xu et al. 2020",
    source=SOURCE,
    checked="complete",
    size=4316,
    rows=lambda _: labels_as_options(SOURCE.rows("data/CLUE/AFQMC/dev.json"), CHINESE_YES_NO),
    **multiple_choice("句子一：{sentence1}\n句子二：{sentence2}\n两句话的意思是否相同？", chinese=True),
)
