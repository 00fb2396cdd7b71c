"""GAOKAO-Bench, objective questions: China's college entrance exam, marked in points, with the authors' prompts."""

from collections.abc import Mapping
from typing import Any

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive, read_json, rows_of

SOURCE = GitHub("OpenLMLab/GAOKAO-Bench", "6dbb24f8d8439041e5431c4c184a582182a6ce9c")


def _rows(paper: str) -> list[Row]:
    file = SOURCE.file(f"Data/Objective_Questions/{paper}.json")
    return derive(
        rows_of(read_json(file)["example"], file),
        points=lambda row: row["score"],
        question=lambda row: row["question"].strip(),
        answer=lambda row: [part.strip() for part in row["answer"]],
    )


def _settings(paper: str) -> Mapping[str, Any]:
    [own] = [own for own in read_json(SOURCE.file("Bench/Obj_Prompt.json"))["examples"] if own["keyword"] == paper]
    return {
        "instruction": own["prefix_prompt"],
        "scorer": {"letters": {"half_for_some": own["type"] == "multi_choice", "last_letter": True}},
    }


ENTRY = Entry(
    name="gaokao_bench",
    title="GAOKAO-Bench, objective questions",
    category="exams",
    licence="Apache-2.0",
    citation="Zhang et al. 2023",
    source=SOURCE,
    checked="complete",
    size=1781,
    subsets=SOURCE.names("Data/Objective_Questions/", ".json"),
    rows=_rows,
    settings={"prompt": "{question}", "answer": "answer", "choices": []},
    for_subset=_settings,
    max_tokens=2048,
)
