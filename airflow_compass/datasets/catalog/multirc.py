"""MultiRC: whether each proposed answer to a question is right, validation split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import labelled

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")


def _rows(_: str) -> list[Row]:
    rows = (
        row.with_values(
            passage=row["passage"]["text"], question=asked["question"], proposed=own["text"], label=own["label"]
        )
        for row in SOURCE.rows("data/SuperGLUE/MultiRC/val.jsonl")
        for asked in row["passage"]["questions"]
        for own in asked["answers"]
    )
    return labelled(rows, {"1": "Yes", "0": "No"})


ENTRY = Entry(
    name="multirc",
    title="MultiRC",
    category="reading",
    licence="SuperGLUE: research use",
    citation="Khashabi et al. 2018",
    source=SOURCE,
    checked="complete",
    size=4848,
    rows=_rows,
    departure="The score is accuracy over proposed answers, not SuperGLUE's F1 and exact match by question.",
    **lettered("{passage}\nQuestion: {question}\nProposed answer: {proposed}\nIs it right?"),
)
