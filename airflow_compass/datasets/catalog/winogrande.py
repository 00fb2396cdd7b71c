"""WinoGrande: which of two names fills a blank, development split. Likelihoods score the words after it."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import changed, lettered
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive, headless

SOURCE = GitHub("YingkunZhou/Ollama-MMLU-Pro", "a9eefd5a9649cc768ea07669b9c6cbb52fcbce2d")


def _rows(_: str) -> list[Row]:
    return derive(
        headless(
            SOURCE.file("benchmark/winogrande-debiased-eval.csv"), ("index", "sentence", "first", "second", "answer")
        ),
        options=lambda row: [row["first"], row["second"]],
        openings=lambda row: [row["sentence"].partition("_")[0] + option for option in (row["first"], row["second"])],
        rest=lambda row: row["sentence"].partition("_")[2].strip(),
    )


ENTRY = Entry(
    name="winogrande",
    title="WinoGrande",
    category="commonsense",
    licence="CC-BY",
    citation="Sakaguchi et al. 2020",
    source=SOURCE,
    checked="complete",
    size=1267,
    rows=_rows,
    **changed(
        lettered("{sentence}\nWhat fills the blank?", answer_is="index_from_1"),
        for_likelihoods={"choices": ["openings"], "continuation": "rest", "chat_instruction": ""},
    ),
)
