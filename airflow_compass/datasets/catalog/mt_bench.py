"""MT-Bench: conversations of two turns, each rated from 1 to 10 with the authors' prompts."""

from typing import Any

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("lm-sys/FastChat", "0e6d3e4beaab66f4d3f93db72541a4abab8af28d")
FOLDER = "fastchat/llm_judge/data"
WITH_REFERENCES = ("reasoning", "math", "coding")


def rows(category: str) -> list[Row]:
    solved = SOURCE.rows(f"{FOLDER}/mt_bench/reference_answer/gpt-4.jsonl")
    answers = {row["question_id"]: row["choices"][0]["turns"] for row in solved}
    return [
        row.with_values(
            **{f"ref_answer_{turn}": text for turn, text in enumerate(solution, 1)}, solution=solution or None
        )
        for row in SOURCE.rows(f"{FOLDER}/mt_bench/question.jsonl")
        if row["category"] == category
        for solution in [answers.get(row["question_id"], [])]
    ]


def judging(category: str) -> dict[str, Any]:
    prompts = {row["name"]: row for row in SOURCE.rows(f"{FOLDER}/judge_prompts.jsonl")}
    first = "single-math-v1" if category in WITH_REFERENCES else "single-v1"
    settings = {
        key: [
            {"role": "system", "content": prompts[name]["system_prompt"]},
            {"role": "user", "content": prompts[name]["prompt_template"].replace("{answer", "{response")},
        ]
        for key, name in (("prompt", first), ("later_prompt", f"{first}-multi-turn"))
    }
    return {"scorer": {"judge": {**settings, "scale": [1, 10]}}}


ENTRY = Entry(
    name="mt_bench",
    title="MT-Bench",
    category="chat",
    licence="Apache-2.0",
    citation="Zheng et al. 2023",
    source=SOURCE,
    checked="complete",
    size=80,
    subsets=("writing", "roleplay", *WITH_REFERENCES, "extraction", "stem", "humanities"),
    rows=rows,
    departure="The score is ten times the rating. The authors sample four of the categories; here all are greedy.",
    settings={"messages": "turns", "answer": "solution", "id": "question_id"},
    for_subset=judging,
    max_tokens=1024,
)
