"""MultiRC: whether each proposed answer to a question is right, validation split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("FormulaMonks/llm-benchmarker-suite", "5d3c8009ab8f5adab4899c34dd203cbf7afcb372")


def _rows(_: str) -> list[Row]:
    rows = []
    for row in SOURCE.rows("data/SuperGLUE/MultiRC/val.jsonl"):
        passage = row["passage"]
        for question in passage["questions"]:
            question_row = row.with_values(passage=passage["text"], question=question["question"])
            for answer in question["answers"]:
                rows.append(question_row.with_values(proposed=answer["text"], label=answer["label"]))
    return labels_as_options(rows, {"1": "Yes", "0": "No"})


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
    **multiple_choice("{passage}\nQuestion: {question}\nProposed answer: {proposed}\nIs it right?"),
)
