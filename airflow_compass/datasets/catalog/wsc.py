"""WSC, SuperGLUE's form: whether a marked pronoun refers to a noun, validation split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import YES_NO, derive, labelled

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")


def _marked(row: Row) -> str:
    words, at = row["text"].split(" "), row["target"]["span2_index"]
    return " ".join([*words[:at], f"*{words[at]}*", *words[at + 1 :]])


def _rows(_: str) -> list[Row]:
    rows = labelled(SOURCE.rows("data/SuperGLUE/WSC/val.jsonl"), YES_NO)
    return derive(rows, marked=_marked, noun=lambda row: row["target"]["span1_text"])


ENTRY = Entry(
    name="wsc",
    title="WSC, SuperGLUE's form",
    category="language",
    licence="CC-BY-4.0",
    citation="Levesque et al. 2012; Wang et al. 2019",
    source=SOURCE,
    checked="complete",
    size=104,
    rows=_rows,
    **lettered('{marked}\nDoes the pronoun between asterisks refer to "{noun}"?'),
)
