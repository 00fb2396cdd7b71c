"""MMBench, English development split: questions on an image, under the authors' circular evaluation."""

from airflow_compass.datasets import vlmevalkit
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.protocols import changed, lettered
from airflow_compass.datasets.rows import Row

SOURCE = Hub("lmms-lab/MMBench", "56ba1af8954932c4804bd3f522e05ed96e63b654")


def cleaned(row: Row) -> Row:
    """This copy writes an empty cell as nan."""
    row = row.with_values(**{column: "" for column in ("hint", *"ABCD") if row[column] in ("nan", None)})
    return row.with_values(hint=row["hint"] and f"Hint: {row['hint']}\n")


ENTRY = Entry(
    name="mmbench",
    title="MMBench, English dev",
    category="vision",
    licence="CC-BY-4.0",
    citation="Liu et al. 2023",
    source=SOURCE,
    checked="schema",
    rows=lambda _: vlmevalkit.questions([cleaned(row) for row in SOURCE.rows("dev", "en")]),
    departure="The letter is read by rule alone. Where that fails, the authors ask a judge.",
    **changed(
        lettered(
            "{hint}Question: {question}", choices=list("ABCD"), images="image", scorer={"choice": {"circular": True}}
        ),
        methods=("gen",),
    ),
)
