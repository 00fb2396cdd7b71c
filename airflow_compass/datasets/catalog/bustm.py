"""BUSTM: whether two short utterances mean the same, public test split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.shapes import CHINESE_YES_NO, labelled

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
    rows=lambda _: labelled(SOURCE.rows("datasets/bustm/test_public.json"), CHINESE_YES_NO),
    **lettered("句子一：{sentence1}\n句子二：{sentence2}\n两句话的意思是否相同？", chinese=True),
)
