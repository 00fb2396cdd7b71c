"""Arena-Hard v0.1: hard prompts from Chatbot Arena, judged against GPT-4-0314's answers."""

from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("lmarena/arena-hard-auto", "196f6b826783b3da7310e361a805fa36f0be83f3")
FOLDER = "data/arena-hard-v0.1"


def _rows(_: str) -> list[Row]:
    baseline_rows = SOURCE.rows(f"{FOLDER}/model_answer/gpt-4-0314.jsonl")
    answers = {row["uid"]: row["messages"][-1]["content"]["answer"] for row in baseline_rows}
    return add_columns(SOURCE.rows(f"{FOLDER}/question.jsonl"), answer=lambda row: answers[row["uid"]])


ENTRY = Entry(
    name="arena_hard",
    title="Arena-Hard v0.1",
    category="chat",
    licence="Apache-2.0",
    citation="Li et al. 2024",
    source=SOURCE,
    checked="complete",
    size=500,
    rows=_rows,
    departure="The judge's prompt is not the authors', and there is no style control.",
    settings={"prompt": "{prompt}", "answer": "answer", "id": "uid", "scorer": {"pairwise": {"strong_weight": 3}}},
    max_tokens=4096,
)
