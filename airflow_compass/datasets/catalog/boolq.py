"""BoolQ: yes-or-no questions on a passage, validation split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import cloze
from airflow_compass.datasets.shapes import YES_NO, labelled

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="boolq",
    title="BoolQ",
    category="reading",
    licence="CC-BY-SA-3.0",
    citation="Clark et al. 2019",
    source=SOURCE,
    checked="complete",
    size=3270,
    rows=lambda _: labelled(SOURCE.rows("data/SuperGLUE/BoolQ/val.jsonl"), YES_NO),
    **cloze("{passage}\nQuestion: {question}?\nAnswer:", "{passage}\nQuestion: {question}?"),
)
