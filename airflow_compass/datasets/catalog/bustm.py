"""BUSTM: whether two short utterances mean the same, public test split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import CHINESE_YES_NO, labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("CLUEbenchmark/FewCLUE", "62a02c6f31cf32814cfe522f78ef088228840f8d")

ENTRY = Entry(
    name="bustm",
    title="BUSTM",
    category="chinese",
    licence="not stated",
    citation="Xu et al. 2021",
    source=SOURCE,
    checked="complete",
    size=1772,
    rows=lambda _: labels_as_options(SOURCE.rows("datasets/bustm/test_public.json"), CHINESE_YES_NO),
    **multiple_choice("句子一：{sentence1}\n句子二：{sentence2}\n两句话的意思是否相同？", chinese=True),
)
