"""ASDiv: diverse elementary word problems."""

import re
from xml.etree import ElementTree

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import (
    boxed,
)
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive, rows_of

SOURCE = GitHub("chaochun/nlu-asdiv-dataset", "55790e5270bb91ccfa5053194b25732534696b50")
SAMPLE = GitHub("QwenLM/Qwen2.5-Math", "a45202bd16f1ec06f433442dc1152d0074773465")


def _shaped(rows: list[Row]) -> list[Row]:
    return derive(rows, answer=lambda row: re.sub(r" *\([^()]*\)", "", row["answer"]).replace(";", ","))


def _rows(_: str) -> list[Row]:
    file = SOURCE.file("dataset/ASDiv.xml")
    problems = ElementTree.parse(file).iter("Problem")
    return _shaped(rows_of(({part.tag.lower(): part.text for part in problem} for problem in problems), file))


ENTRY = Entry(
    name="asdiv",
    title="ASDiv",
    category="math",
    licence="CC-BY-NC-4.0",
    citation="Miao et al. 2020",
    source=SOURCE,
    checked="sample",
    size=2305,
    rows=_rows,
    sample_rows=lambda _: _shaped(SAMPLE.rows("evaluation/data/asdiv/test.jsonl")),
    **boxed("{body} {question}", max_tokens=512),
)
