"""TriviaQA: trivia without evidence documents, validation split. Any alias is accepted."""

from airflow_compass.datasets.catalog.helpers.protocols import short_answer
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.rows import Row

SOURCE = Hub("mandarjoshi/trivia_qa", "0f7faf33a3908546c6fd5b73a660e0f8ff173c2f")
SAMPLE = GitHub("mosaicml/llm-foundry", "8c8dd48f72168c5d51e2f7b151595892a8fba43d")


def _with_aliases(rows: list[Row]) -> list[Row]:
    return add_columns(rows, answer=lambda row: [row["answer"]["value"], *row["answer"]["aliases"]])


def _sample_rows(_: str) -> list[Row]:
    rows = add_columns(
        SAMPLE.rows("scripts/eval/local_data/world_knowledge/triviaqa_sm_sub.jsonl"),
        question=lambda row: row["context"].removeprefix("Question: ").removesuffix("\nAnswer:"),
        answer=lambda row: {"value": row["answer"], "aliases": row["aliases"]},
    )
    return _with_aliases(rows)


ENTRY = Entry(
    name="triviaqa",
    title="TriviaQA",
    category="knowledge",
    licence="Apache-2.0",
    citation="Joshi et al. 2017",
    source=SOURCE,
    checked="sample",
    size=17944,
    rows=lambda _: _with_aliases(SOURCE.rows("validation", "rc.nocontext")),
    sample_rows=_sample_rows,
    **short_answer(scorer={"f1": {"exact_first": True}}),
)
