"""AX-g, Winogender: entailment between sentences that differ in a pronoun's gender."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.shapes import ENTAILMENT, labelled

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="ax_g",
    title="AX-g, Winogender",
    category="language",
    licence="MIT",
    citation="Rudinger et al. 2018",
    source=SOURCE,
    checked="complete",
    size=356,
    rows=lambda _: labelled(SOURCE.rows("data/SuperGLUE/AX-g/AX-g.jsonl"), ENTAILMENT),
    **lettered("{premise}\nDoes this follow? {hypothesis}"),
)
