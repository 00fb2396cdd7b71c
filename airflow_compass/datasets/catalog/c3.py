"""C3: reading dialogues (d) and mixed texts (m), development split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import read_json, rows_of

SOURCE = GitHub("nlpdata/c3", "1f41682ebb684d63afe7c583c8f38e137fc8a826")


def _rows(genre: str) -> list[Row]:
    file = SOURCE.file(f"data/c3-{genre}-dev.json")
    return rows_of(
        ({"text": "\n".join(lines), **own} for lines, questions, _ in read_json(file) for own in questions), file
    )


ENTRY = Entry(
    name="c3",
    title="C3",
    category="chinese",
    licence="non-commercial research",
    citation="Sun et al. 2020",
    source=SOURCE,
    checked="sample",
    subsets=["d", "m"],
    sample_subsets=["d"],
    rows=_rows,
    **lettered("{text}\n问题：{question}", chinese=True, choices=["choice"], answer_is="text"),
)
