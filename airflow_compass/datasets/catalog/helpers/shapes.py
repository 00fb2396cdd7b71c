"""Turns the shapes of file that several benchmarks share into rows."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from airflow_compass.datasets.files.csv_files import split_cells
from airflow_compass.datasets.files.text_files import open_bytes, read_text
from airflow_compass.datasets.rows import Row
from airflow_compass.records import LETTERS
from airflow_compass.text import open_text

YES_NO = {"true": "Yes", "false": "No"}
ENTAILMENT = {"entailment": "Yes", "not_entailment": "No"}
CHINESE_INFERENCE = {"entailment": "蕴含", "neutral": "无关", "contradiction": "矛盾"}
CHINESE_YES_NO = {"1": "是", "0": "否"}


def read_json(file: str) -> Any:
    return json.loads(read_text(file))


def read_lines(file: str) -> list[str]:
    """Return a file's lines. Unlike in `splitlines`, only a newline ends one."""
    return read_text(file).removesuffix("\n").split("\n")


def read_headerless_csv(file: str, columns: Sequence[str], **constants: str) -> list[Row]:
    """Read a CSV file that has no header. Each row also gets the `constants` as cells."""
    with open_bytes(file) as content, open_text(content, file) as stream:
        return [
            Row(dict(zip(columns, map(str.strip, cells), strict=True), **constants), file, f"line {number}")
            for number, cells in split_cells(stream, file)
        ]


def read_squad(file: str) -> list[Row]:
    """Read a file in SQuAD's format, with a row for each question."""
    items = []
    for article in read_json(file)["data"]:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                answers = [str(span["text"]) for span in question["answers"]]
                items.append({"context": paragraph["context"], "question": question["question"], "answer": answers})
    return make_rows(items, file)


def make_rows(items: Iterable[dict[str, Any]], file: str) -> list[Row]:
    """Make a row of each dict, whose place is its number."""
    return [Row(item, file, f"item {number}") for number, item in enumerate(items, 1)]


def add_columns(rows: Iterable[Row], **columns: Callable[[Row], Any]) -> list[Row]:
    """Add or replace columns. Each function gets the row as it was before any of them ran."""
    return [row.with_values(**{name: compute(row) for name, compute in columns.items()}) for row in rows]


def labels_as_options(rows: Iterable[Row], meanings: Mapping[str, str], column: str = "label") -> list[Row]:
    """Turn a class label into a choice among the meanings of all labels."""
    letters = dict(zip(meanings, LETTERS, strict=False))

    def right_letter(row: Row) -> str:
        label = row.text(column)
        if label not in letters:
            raise row.error(f"{column} is {label!r}, which is none of {', '.join(meanings)}.")
        return letters[label]

    return add_columns(rows, options=lambda _: list(meanings.values()), answer=right_letter)


def from_arc_format(rows: Iterable[Row]) -> list[Row]:
    """Flatten the rows of ARC and CommonsenseQA, whose options have labels that are not always letters."""

    def flatten(row: Row) -> Row:
        choices = row["question"]["choices"]
        labels = [choice["label"] for choice in choices]
        return row.with_values(
            options=[choice["text"] for choice in choices],
            answer=LETTERS[labels.index(row["answerKey"])],
            question=row["question"]["stem"],
        )

    return [flatten(row) for row in rows]


def from_code_pro_format(rows: Iterable[Row]) -> list[Row]:
    """Join the two problems in each row of HumanEval Pro and MBPP Pro, of which the second calls the first."""

    def join_problems(row: Row) -> Row:
        first, second = row["raw_problem"], row["new_problem"]
        imports = [line for line in first.split("\n") if line.startswith(("import ", "from "))]
        return row.with_values(
            problems=f"{first}\n\n{second}",
            canonical_solution=f"```python\n{first}{row['raw_solution']}\n{second}{row['new_solution']}\n```",
            test=row["test_code"],
            setup="\n".join(imports),
        )

    return [join_problems(row) for row in rows]
