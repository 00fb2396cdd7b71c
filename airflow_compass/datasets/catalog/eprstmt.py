"""EPRSTMT: the sentiment of product reviews, public test split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("CLUEbenchmark/FewCLUE", "62a02c6f31cf32814cfe522f78ef088228840f8d")

ENTRY = Entry(
    name="eprstmt",
    title="EPRSTMT",
    category="chinese",
    licence="not stated",
    citation="Xu et al. 2021",
    source=SOURCE,
    checked="complete",
    size=610,
    rows=lambda _: labels_as_options(
        SOURCE.rows("datasets/eprstmt/test_public.json"), {"Positive": "好评", "Negative": "差评"}
    ),
    **multiple_choice("评论：{sentence}\n这是好评还是差评？", chinese=True),
)
