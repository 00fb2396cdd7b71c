"""HellaSwag: the likeliest next event, validation split."""

import re

from airflow_compass.datasets.catalog.helpers.protocols import cloze
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.prompts.questions import UNSTRIPPED_OPTIONS_COLUMN
from airflow_compass.datasets.rows import Row

SOURCE = Hub("Rowan/hellaswag", "218ec52e09a7e7462a5400043bb9a69a41d06b76")
SAMPLE = GitHub("RubriksCube/rubriks_cube", "45e617d6ca9e5a158a280f0da0f7a44f7c8dbb8c")


def _clean(text: str) -> str:
    """Remove WikiHow's markers in brackets. As in lm-evaluation-harness, the space after an opening marker stays."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def _prepare(row: Row) -> Row:
    opening = _clean(f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()}")
    endings = [_clean(ending) for ending in row["endings"]]
    return row.with_values(opening=opening, options=endings, **{UNSTRIPPED_OPTIONS_COLUMN: endings})


ENTRY = Entry(
    name="hellaswag",
    title="HellaSwag",
    category="commonsense",
    licence="MIT",
    citation="Zellers et al. 2019",
    source=SOURCE,
    checked="sample",
    size=10042,
    rows=lambda _: [_prepare(row) for row in SOURCE.rows("validation")],
    sample_rows=lambda _: [_prepare(row) for row in SAMPLE.rows("data/hellaswag.jsonl")],
    **cloze("{opening}", "{opening}\nWhich ending is the likeliest?", answer="label", answer_is="index_from_0"),
)
