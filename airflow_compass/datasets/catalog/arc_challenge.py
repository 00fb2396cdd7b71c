"""ARC-Challenge: the harder grade-school science questions, test split."""

from airflow_compass.datasets.catalog.helpers.protocols import cloze
from airflow_compass.datasets.catalog.helpers.shapes import from_arc_format
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="arc_challenge",
    title="ARC-Challenge",
    category="knowledge",
    licence="CC-BY-SA-4.0",
    citation="Clark et al. 2018",
    source=SOURCE,
    checked="complete",
    size=1172,
    rows=lambda _: from_arc_format(SOURCE.rows("data/ARC/ARC-c/ARC-Challenge-Test.jsonl")),
    examples=lambda _: from_arc_format(SOURCE.rows("data/ARC/ARC-c/ARC-Challenge-Dev.jsonl")),
    **cloze("Question: {question}\nAnswer:", answer_is="letter"),
)
