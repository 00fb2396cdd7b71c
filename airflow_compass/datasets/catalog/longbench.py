"""LongBench: 21 tasks in English and Chinese, with the authors' prompts and reply lengths."""

import zipfile
from collections.abc import Mapping
from typing import Any

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.json_files import json_rows
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import read_json

SOURCE = Hub("zai-org/LongBench", "5e628be450b7e67fb7ae6e201bd6d8f7056f7672")
CONFIG = GitHub("THUDM/LongBench", "2e00731f8d0bff23dc4325161044d0ed8af94c1e")
MIRROR = GitHub("Zefan-Cai/KVCache-Factory", "c97f9d706d63d1b56e980f8b81b2a924c21162b3")
TASKS = {
    "f1": "narrativeqa qasper multifieldqa_en multifieldqa_zh hotpotqa 2wikimqa musique triviaqa",
    "rouge": "dureader gov_report qmsum multi_news vcsum samsum",
    "class": "trec lsht",
    "number": "passage_count passage_retrieval_en passage_retrieval_zh",
    "code": "lcc repobench-p",
}
MEASURES = {task: measure for measure, tasks in TASKS.items() for task in tasks.split()}


def _rows(task: str) -> list[Row]:
    if (path := f"data/LongBench/{task}.jsonl") in MIRROR.sha256:
        return MIRROR.rows(path)
    with zipfile.ZipFile(file := SOURCE.file("data.zip")) as archive:
        return json_rows(archive.read(f"data/{task}.jsonl").decode(), f"{file}: {task}.jsonl")


def _config(name: str, task: str) -> Any:
    return read_json(CONFIG.file(f"LongBench/config/dataset2{name}.json"))[task]


def _settings(task: str) -> Mapping[str, Any]:
    scorer = {"measure": MEASURES[task], "first_line": task in ("trec", "triviaqa", "samsum", "lsht")}
    return {"prompt": _config("prompt", task), "scorer": {"longbench": scorer}}


ENTRY = Entry(
    name="longbench",
    title="LongBench",
    category="long_context",
    licence="MIT",
    citation="Bai et al. 2023",
    source=SOURCE,
    checked="sample",
    size=4750,
    subsets=sorted(MEASURES),
    sample_subsets=["multifieldqa_zh"],
    average="subsets",
    rows=_rows,
    settings={"answer": "answers", "choices": []},
    for_subset=_settings,
    max_tokens=lambda task: _config("maxlen", task),
    departure="Chinese is compared by character, ROUGE-L is rouge-score's, and a text that exceeds the window "
    "fails and is not cut.",
)
