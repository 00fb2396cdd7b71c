"""File shapes that several benchmarks share, turned into rows."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from airflow_compass.datasets.files.tables import delimited_lines
from airflow_compass.datasets.files.text_files import read_text
from airflow_compass.datasets.rows import Row
from airflow_compass.records import LETTERS

YES_NO = {"true": "Yes", "false": "No"}
ENTAILMENT = {"entailment": "Yes", "not_entailment": "No"}
CHINESE_INFERENCE = {"entailment": "蕴含", "neutral": "无关", "contradiction": "矛盾"}
CHINESE_YES_NO = {"1": "是", "0": "否"}


def read_json(file: str) -> Any:
    return json.loads(read_text(file))


def rows_of(items: Iterable[dict[str, Any]], file: str) -> list[Row]:
    return [Row(item, file, f"item {number}") for number, item in enumerate(items, 1)]


def headless(file: str, columns: Sequence[str]) -> list[Row]:
    return [
        Row(dict(zip(columns, map(str.strip, cells), strict=True)), file, f"line {line}")
        for line, cells in delimited_lines(read_text(file), file)
    ]


def lines_of(file: str) -> list[str]:
    return read_text(file).removesuffix("\n").split("\n")


def derive(rows: Iterable[Row], **columns: Callable[[Row], Any]) -> list[Row]:
    return [row.with_values(**{name: compute(row) for name, compute in columns.items()}) for row in rows]


def labelled(rows: Iterable[Row], labels: Mapping[str, str], column: str = "label") -> list[Row]:
    """A class label as a choice among the labels' meanings."""
    letters = dict(zip(labels, LETTERS, strict=False))

    def letter(row: Row) -> str:
        if row.text(column) not in letters:
            raise row.error(f"{column} is {row.text(column)!r}, which is none of {', '.join(labels)}.")
        return letters[row.text(column)]

    return derive(rows, options=lambda _: list(labels.values()), answer=letter)


def with_stems(rows: Iterable[Row]) -> list[Row]:
    """The shape of ARC and CommonsenseQA, whose labels are not always letters."""
    return derive(
        rows,
        options=lambda row: [choice["text"] for choice in row["question"]["choices"]],
        answer=lambda row: LETTERS[[choice["label"] for choice in row["question"]["choices"]].index(row["answerKey"])],
        question=lambda row: row["question"]["stem"],
    )


def squad(file: str) -> list[Row]:
    questions = (
        {
            "context": part["context"],
            "question": own["question"],
            "answer": [str(span["text"]) for span in own["answers"]],
        }
        for article in read_json(file)["data"]
        for part in article["paragraphs"]
        for own in part["qas"]
    )
    return rows_of(questions, file)


def self_invoking(rows: Iterable[Row]) -> list[Row]:
    """The shape of HumanEval Pro and MBPP Pro: a second problem whose solution calls that of the first."""
    return derive(
        rows,
        problems=lambda row: f"{row['raw_problem']}\n\n{row['new_problem']}",
        canonical_solution=lambda row: (
            f"```python\n{row['raw_problem']}{row['raw_solution']}\n{row['new_problem']}{row['new_solution']}\n```"
        ),
        test=lambda row: row["test_code"],
        setup=lambda row: "\n".join(
            line for line in row["raw_problem"].split("\n") if line.startswith(("import ", "from "))
        ),
    )
