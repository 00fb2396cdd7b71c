"""DROP: counting and arithmetic over a passage, development split."""

from airflow_compass.datasets.catalog.helpers.protocols import short_answer
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("ShengranHu/ADAS", "2702bee8fefda42255efc5be9f60e3bd3db96ae4")


def _rows(_: str) -> list[Row]:
    return add_columns(
        SOURCE.rows("dataset/drop_v0_dev.jsonl.gz"),
        answer=lambda row: [answer for answer in row["ref_text"].split("|") if answer.strip()],
    )


ENTRY = Entry(
    name="drop",
    title="DROP",
    category="reading",
    licence="CC-BY-SA-4.0",
    citation="Dua et al. 2019",
    source=SOURCE,
    checked="complete",
    size=9536,
    rows=_rows,
    departure="The mirror joins an answer's spans into one text, so F1 does not align them one by one.",
    **short_answer("{context}", shots=3, scorer={"f1": {"numbers": True}}),
)
