"""CommonsenseQA: five-option questions on everyday concepts, development split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.shapes import with_stems

SOURCE = GitHub("kojima-takeshi188/zero_shot_cot", "5ef330fcdeec0cd26aee27943504f91f8ec1c33c")

ENTRY = Entry(
    name="commonsense_qa",
    title="CommonsenseQA",
    category="commonsense",
    licence="MIT",
    citation="Talmor et al. 2019",
    source=SOURCE,
    checked="complete",
    size=1221,
    rows=lambda _: with_stems(SOURCE.rows("dataset/CommonsenseQA/dev_rand_split.jsonl")),
    **lettered(answer_is="letter"),
)
