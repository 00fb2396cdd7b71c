"""AGIEval v1: admission and qualification exams in English and Chinese, zero-shot."""

from collections.abc import Mapping
from typing import Any

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import BOXED, CHINESE_LETTER
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive

SOURCE = GitHub("ruixiangcui/AGIEval", "5c77d073fda993f1652eaae3cf5d04cc5fd21d40")
CLOZE = ["gaokao-mathcloze", "math"]
SEVERAL = ["gaokao-mathqa", "gaokao-physics", "jec-qa-ca", "jec-qa-kd"]
CHECKED = SOURCE.names("data/v1/", ".jsonl")
OTHERS = [
    "gaokao-chinese",
    "gaokao-english",
    "jec-qa-ca",
    "jec-qa-kd",
    "lsat-rc",
    "math",
    "sat-en",
    "sat-en-without-passage",
]


def _rows(task: str) -> list[Row]:
    return derive(
        SOURCE.rows(f"data/v1/{task}.jsonl"),
        text=lambda row: "\n".join(filter(None, [row["passage"], row["question"], *(row["options"] or ())])),
        answer=lambda row: row["answer"] if task in CLOZE else "".join(row["label"]).replace(" ", ""),
    )


def _settings(task: str) -> Mapping[str, Any]:
    chinese = task.startswith(("gaokao", "jec")) or task.endswith("zh")
    if task in CLOZE:
        return {"scorer": "math", "instruction": "请解答下题，把最终答案写在 \\boxed{} 中。" if chinese else BOXED}
    asking = {"chat_instruction": "Reply with the letter of the right option."}
    if chinese:
        asking = {
            "prompt": "问题：{text}\n答案：",
            "chat_instruction": "只回答正确选项的字母，可能不止一个。" if task in SEVERAL else CHINESE_LETTER,
        }
    return {"scorer": {"letters": {"several": task in SEVERAL}}, **asking}


ENTRY = Entry(
    name="agieval",
    title="AGIEval v1",
    category="exams",
    licence="MIT; each task under its source's licence",
    citation="Zhong et al. 2023",
    source=SOURCE,
    checked="sample",
    subsets=sorted([*CHECKED, *OTHERS]),
    sample_subsets=CHECKED,
    average="subsets",
    rows=_rows,
    settings={"prompt": "Question: {text}\nAnswer:", "answer": "answer", "choices": []},
    for_subset=_settings,
    max_tokens=1024,
    base_stops=["\nQuestion:", "\n问题："],
)
