"""IFEval: prompts with instructions that a program can check."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("mlfoundations/evalchemy", "6ed674159b37f740f2353a86f596f49f6ac13c19")

ENTRY = Entry(
    name="ifeval",
    title="IFEval",
    category="instructions",
    licence="Apache-2.0",
    citation="Zhou et al. 2023",
    source=SOURCE,
    checked="complete",
    size=541,
    rows=lambda _: SOURCE.rows("eval/chat_benchmarks/IFEval/data/input_data.jsonl"),
    settings={"prompt": "{prompt}", "scorer": "instructions", "id": "key"},
    max_tokens=1280,
)
