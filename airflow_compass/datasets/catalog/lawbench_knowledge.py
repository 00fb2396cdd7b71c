"""LawBench, task 1-2: questions of China's bar exam, with the authors' instruction."""

import re

from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("open-compass/LawBench", "e30981bb3ff54c41571f222e0b23e92d27375388")

ENTRY = Entry(
    name="lawbench_knowledge",
    title="LawBench, task 1-2",
    category="chinese",
    licence="Apache-2.0",
    citation="Fei et al. 2023",
    source=SOURCE,
    checked="complete",
    size=500,
    rows=lambda _: add_columns(
        SOURCE.rows("data/zero_shot/1-2.json"), answer=lambda row: re.findall("[A-D]", row["answer"])
    ),
    settings={"prompt": "{instruction}\n{question}", "scorer": "letters"},
    max_tokens=256,
)
