"""LogiQA: logic questions of China's civil service exam in English, test split."""

import re

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import (
    cloze,
)
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import lines_of, rows_of

SOURCE = GitHub("lgw863/LogiQA-dataset", "ff6c4cbca47627b3ac2da94a29fa28204a167b41")


def _rows(_: str) -> list[Row]:
    file = SOURCE.file("Test.txt")
    lines = lines_of(file)
    items = [
        {
            "answer": lines[at + 1],
            "passage": lines[at + 2],
            "question": lines[at + 3],
            "options": [re.sub(r"^[A-D][.?？ ]", "", line) for line in lines[at + 4 : at + 8]],
        }
        for at in range(0, len(lines), 8)
    ]
    return rows_of(items, file)


ENTRY = Entry(
    name="logiqa",
    title="LogiQA",
    category="reasoning",
    licence="CC-BY-NC-SA-4.0",
    citation="Liu et al. 2020",
    source=SOURCE,
    checked="complete",
    size=651,
    rows=_rows,
    **cloze(
        "Passage: {passage}\nQuestion: {question}\nAnswer:",
        "Passage: {passage}\nQuestion: {question}",
        answer_is="letter",
    ),
)
