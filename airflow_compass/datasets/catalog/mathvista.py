"""MathVista, testmini: mathematics on charts, diagrams and photographs, with the authors' own queries."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive
from airflow_compass.records import LETTERS

SOURCE = Hub("AI4Math/MathVista", "2b6ad69445fbb5695c9b165475e8decdbeb97747")


def rows(kind: str) -> list[Row]:
    return derive(
        (row for row in SOURCE.rows("testmini") if row["question_type"] == kind),
        answer=lambda row: LETTERS[row["choices"].index(row["answer"])] if row["choices"] else row["answer"],
        # As a message it is sent untouched. It lists the options itself.
        asked=lambda row: [{"role": "user", "content": row["query"]}],
    )


ENTRY = Entry(
    name="mathvista",
    title="MathVista, testmini",
    category="vision",
    licence="CC-BY-SA-4.0",
    citation="Lu et al. 2024",
    source=SOURCE,
    checked="schema",
    size=1000,
    subsets=("multi_choice", "free_form"),
    rows=rows,
    departure="The answer is read by rule, where the authors have a model read it, and guess if that fails.",
    settings={"messages": "asked", "images": "decoded_image", "answer": "answer", "id": "pid"},
    for_subset=lambda kind: (
        {"choices": "choices", "answer_is": "letter", "scorer": "choice"}
        if kind == "multi_choice"
        else {"choices": [], "scorer": "math"}
    ),
    max_tokens=2048,
)
