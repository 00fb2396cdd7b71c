"""RTE: textual entailment, validation split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.shapes import ENTAILMENT, labelled

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="rte",
    title="RTE",
    category="language",
    licence="SuperGLUE: research use",
    citation="Dagan et al. 2006; Wang et al. 2019",
    source=SOURCE,
    checked="complete",
    size=277,
    rows=lambda _: labelled(SOURCE.rows("data/SuperGLUE/RTE/val.jsonl"), ENTAILMENT),
    **lettered("{premise}\nDoes this follow? {hypothesis}"),
)
