"""Game of 24: the puzzles ranked 901 to 1,000, which are the authors' test set."""

from airflow_compass.datasets.catalog.helpers.protocols import boxed_answer
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("princeton-nlp/tree-of-thought-llm", "ab400345c5ea39d28ea6d7d3be0e417b11113c87")

ENTRY = Entry(
    name="game_of_24",
    title="Game of 24",
    category="reasoning",
    licence="MIT",
    citation="Yao et al. 2023",
    source=SOURCE,
    checked="complete",
    size=100,
    rows=lambda _: add_columns(
        SOURCE.rows("src/tot/data/24/24.csv")[900:1000], numbers=lambda row: row["Puzzles"], answer=lambda _: 24
    ),
    **boxed_answer(
        "{numbers}",
        instruction="Make 24 from the four numbers, using each once, with + - * / and brackets. "
        'End with "Answer:" and the expression.',
        scorer="arithmetic",
        max_tokens=1024,
    ),
)
