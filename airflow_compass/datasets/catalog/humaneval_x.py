"""HumanEval-X, Python and JavaScript: HumanEval's problems, rewritten for other languages."""

import re

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import (
    completed_code,
)
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive

SOURCE = GitHub("THUDM/CodeGeeX", "2838420b7b4492cf3d16bce5320e26e65960c9e2")


def _rows(language: str) -> list[Row]:
    return derive(
        SOURCE.rows(f"codegeex/benchmark/humaneval-x/{language}/data/humaneval_{language}.jsonl.gz"),
        language=lambda _: {"js": "javascript"}.get(language, language),
        entry_point=lambda row: re.findall(r"^(?:def|const|function) (\w+)", row["prompt"], re.M)[-1],
    )


ENTRY = Entry(
    name="humaneval_x",
    title="HumanEval-X, Python and JavaScript",
    category="code",
    licence="Apache-2.0",
    citation="Zheng et al. 2023",
    source=SOURCE,
    checked="complete",
    size=328,
    subsets=["js", "python"],
    average="subsets",
    rows=_rows,
    faulty={"js #112": "it returns no list", "js #155": "it is wrong for 0", "js #162": "it needs the package js-md5"},
    departure="It leaves out C++, Go, Java and Rust.",
    **completed_code(),
)
