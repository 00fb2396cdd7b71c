"""MATH-Vision: competition problems with a figure. Each row has one image, which joins all of its figures."""

import re

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub, LazyFile
from airflow_compass.datasets.protocols import boxed
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive
from airflow_compass.records import LETTERS

SOURCE = GitHub("mathllm/MATH-V", "a1f5cc3add200c0cd080fad463e500f44ef1fb41")


def problem(row: Row) -> str:
    question, options = re.sub(r"\s*<image\d+>", "", row["question"]).strip(), row["options"]
    # Options that are only letters stand in the figure.
    listed = [
        f"({letter}) {text}" for letter, text in zip(LETTERS, options, strict=False) if "".join(options) != "ABCDE"
    ]
    return "\n".join([question, *listed, *["Give the letter of the right option."] * bool(options)])


def rows(split: str) -> list[Row]:
    return derive(
        SOURCE.rows(f"data/{split}.jsonl"),
        problem=problem,
        image=lambda row: LazyFile(SOURCE, row["image"]),
        answer=lambda row: [
            row["answer"],
            *(own for at, own in zip(LETTERS, row["options"], strict=False) if at == row["answer"] != own),
        ],
    )


ENTRY = Entry(
    name="math_vision",
    title="MATH-Vision",
    category="vision",
    licence="MIT",
    citation="Wang et al. 2024",
    source=SOURCE,
    checked="sample",
    size=3040,
    rows=lambda _: rows("test"),
    sample_rows=lambda _: rows("testmini")[:40],
    **boxed(images="image", id="id"),
)
