"""CLUEWSC: whether a marked pronoun refers to a noun, public test split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("CLUEbenchmark/FewCLUE", "62a02c6f31cf32814cfe522f78ef088228840f8d")


def _mark_pronoun(row: Row) -> Row:
    text, target = row["text"], row["target"]
    pronoun, start = target["span2_text"], target["span2_index"]
    end = start + len(pronoun)
    return row.with_values(marked=f"{text[:start]}【{pronoun}】{text[end:]}", noun=target["span1_text"])


ENTRY = Entry(
    name="cluewsc",
    title="CLUEWSC",
    category="chinese",
    licence="not stated",
    citation="Xu et al. 2021",
    source=SOURCE,
    checked="complete",
    size=976,
    rows=lambda _: labels_as_options(
        map(_mark_pronoun, SOURCE.rows("datasets/cluewsc/test_public.json")), {"true": "是", "false": "否"}
    ),
    **multiple_choice("{marked}\n括号中的代词是否指“{noun}”？", chinese=True),
)
