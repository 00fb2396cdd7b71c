"""MMLU-Pro: up to ten options, after five worked examples of the same category."""

from airflow_compass.datasets.catalog.helpers.protocols import NEXT_QUESTION
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.text_files import read_text
from airflow_compass.datasets.rows import Row

SOURCE = Hub("TIGER-Lab/MMLU-Pro", "527feea0afed1de15a8c115abf7be4c912123315")
PROMPT = GitHub("TIGER-AI-Lab/MMLU-Pro", "f418b116db00b065c2aea046518d8fcf74d39872")
VALIDATION = GitHub("Jack-Lingjie/MMLU-Pro", "56ce9ffa491186506603908a075762742e731ac8")
CATEGORIES = (
    "biology,business,chemistry,computer science,economics,engineering,health,"
    "history,law,math,other,philosophy,physics,psychology"
)


def _rows_in_category(rows: list[Row], category: str) -> list[Row]:
    return add_columns(
        (row for row in rows if row["category"] == category),
        options=lambda row: [option for option in row["options"] if option != "N/A"],
        steps=lambda row: row["cot_content"].removeprefix("A: ").removeprefix("Let's think step by step."),
    )


def _validation(category: str) -> list[Row]:
    return _rows_in_category(VALIDATION.rows("data/mmlu_pro_val_dataset.jsonl"), category)


def _instruction(category: str) -> dict[str, str]:
    return {"instruction": read_text(PROMPT.file("cot_prompt_lib/initial_prompt.txt")).strip().replace("{$}", category)}


ENTRY = Entry(
    name="mmlu_pro",
    title="MMLU-Pro",
    category="knowledge",
    licence="MIT",
    citation="Wang et al. 2024",
    source=SOURCE,
    checked="sample",
    size=12032,
    subsets=CATEGORIES.split(","),
    rows=lambda category: _rows_in_category(SOURCE.rows("test"), category),
    examples=_validation,
    sample_rows=_validation,
    settings={
        "prompt": "Question:\n{question}\nOptions:\n{choices}\nAnswer: Let's think step by step.",
        "solution": "{steps}",
        "choices": ["options"],
        "answer_is": "letter",
        "scorer": "choice",
        "shots": 5,
    },
    for_subset=_instruction,
    max_tokens=2048,
    base_stops=NEXT_QUESTION,
)
