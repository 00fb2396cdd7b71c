"""AX-b: SuperGLUE's broad diagnostic of entailment."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import ENTAILMENT, labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="ax_b",
    title="AX-b",
    category="language",
    licence="SuperGLUE: research use",
    citation="Wang et al. 2019",
    source=SOURCE,
    checked="complete",
    size=1104,
    rows=lambda _: labels_as_options(SOURCE.rows("data/SuperGLUE/AX-b/AX-b.jsonl"), ENTAILMENT),
    departure="The score is accuracy, not SuperGLUE's Matthews correlation.",
    **multiple_choice("{sentence1}\nDoes this follow? {sentence2}"),
)
