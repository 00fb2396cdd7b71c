"""GSM8K: grade-school word problems, solved step by step."""

import re

from airflow_compass.datasets.catalog.helpers.protocols import numeric_answer
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("openai/grade-school-math", "3101c7d5072418e28b9008a6636bde82a006892c")


def _rows(split: str) -> list[Row]:
    return add_columns(
        SOURCE.rows(f"grade_school_math/data/{split}.jsonl"),
        steps=lambda row: re.sub(r"<<.*?>>", "", row["answer"].rpartition("####")[0]).strip(),
        answer=lambda row: row["answer"].rpartition("####")[2].strip().replace(",", ""),
    )


ENTRY = Entry(
    name="gsm8k",
    title="GSM8K",
    category="math",
    licence="MIT",
    citation="Cobbe et al. 2021",
    source=SOURCE,
    checked="complete",
    size=1319,
    rows=lambda _: _rows("test"),
    examples=lambda _: _rows("train"),
    **numeric_answer(solution="{steps}\nThe answer is {answer}.", shots=4),
)
