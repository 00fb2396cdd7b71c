"""ARC-Easy: the easier grade-school science questions, test split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import cloze
from airflow_compass.datasets.shapes import with_stems

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="arc_easy",
    title="ARC-Easy",
    category="knowledge",
    licence="CC-BY-SA-4.0",
    citation="Clark et al. 2018",
    source=SOURCE,
    checked="complete",
    size=2376,
    rows=lambda _: with_stems(SOURCE.rows("data/ARC/ARC-e/ARC-Easy-Test.jsonl")),
    examples=lambda _: with_stems(SOURCE.rows("data/ARC/ARC-e/ARC-Easy-Dev.jsonl")),
    **cloze("Question: {question}\nAnswer:", answer_is="letter"),
)
