"""CLUEWSC: whether a marked pronoun refers to a noun, public test split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import labelled

SOURCE = GitHub("CLUEbenchmark/FewCLUE", "62a02c6f31cf32814cfe522f78ef088228840f8d")


def _shaped(row: Row) -> Row:
    text, at, pronoun = row["text"], row["target"]["span2_index"], row["target"]["span2_text"]
    return row.with_values(
        marked=f"{text[:at]}【{pronoun}】{text[at + len(pronoun) :]}", noun=row["target"]["span1_text"]
    )


ENTRY = Entry(
    name="cluewsc",
    title="CLUEWSC",
    category="chinese",
    licence="not stated",
    citation="Xu et al. 2021",
    source=SOURCE,
    checked="complete",
    size=976,
    rows=lambda _: labelled(
        map(_shaped, SOURCE.rows("datasets/cluewsc/test_public.json")), {"true": "是", "false": "否"}
    ),
    **lettered("{marked}\n括号中的代词是否指“{noun}”？", chinese=True),
)
