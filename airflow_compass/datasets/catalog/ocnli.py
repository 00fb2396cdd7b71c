"""OCNLI: inference, development split, less the 50 pairs on which the annotators did not agree."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.shapes import CHINESE_INFERENCE, labelled

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")

ENTRY = Entry(
    name="ocnli",
    title="OCNLI",
    category="chinese",
    licence="CC-BY-NC-2.0",
    citation="Hu et al. 2020",
    source=SOURCE,
    checked="complete",
    size=2950,
    rows=lambda _: labelled(
        (row for row in SOURCE.rows("data/CLUE/OCNLI/dev.json") if row["label"] != "-"), CHINESE_INFERENCE
    ),
    **lettered("前提：{sentence1}\n假设：{sentence2}\n两者是什么关系？", chinese=True),
)
