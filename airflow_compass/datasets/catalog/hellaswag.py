"""HellaSwag: the likeliest next event, validation split."""

import re

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.prompts.layout import AS_WRITTEN
from airflow_compass.datasets.protocols import cloze
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive

SOURCE = Hub("Rowan/hellaswag", "218ec52e09a7e7462a5400043bb9a69a41d06b76")
SAMPLE = GitHub("RubriksCube/rubriks_cube", "45e617d6ca9e5a158a280f0da0f7a44f7c8dbb8c")


def _tidy(text: str) -> str:
    """Without WikiHow's markers in brackets, as lm-evaluation-harness has it: it keeps the space after one."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def _shaped(rows: list[Row]) -> list[Row]:
    return derive(
        rows,
        opening=lambda row: _tidy(f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()}"),
        **dict.fromkeys(("options", AS_WRITTEN), lambda row: [_tidy(ending) for ending in row["endings"]]),
    )


ENTRY = Entry(
    name="hellaswag",
    title="HellaSwag",
    category="commonsense",
    licence="MIT",
    citation="Zellers et al. 2019",
    source=SOURCE,
    checked="sample",
    size=10042,
    rows=lambda _: _shaped(SOURCE.rows("validation")),
    sample_rows=lambda _: _shaped(SAMPLE.rows("data/hellaswag.jsonl")),
    **cloze("{opening}", "{opening}\nWhich ending is the likeliest?", answer="label", answer_is="index_from_0"),
)
