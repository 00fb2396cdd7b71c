"""PubMedQA: research questions, answered from an abstract without its conclusion, test split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import cloze
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import derive, labelled, read_json, rows_of

SOURCE = GitHub("pubmedqa/pubmedqa", "1cbae8e92f72f20c8d3747cbb3bf5bc53554d997")


def _rows(_: str) -> list[Row]:
    file = SOURCE.file("data/ori_pqal.json")
    papers, test = read_json(file), read_json(SOURCE.file("data/test_ground_truth.json"))
    rows = derive(rows_of((papers[pmid] for pmid in test), file), abstract=lambda row: "\n".join(row["CONTEXTS"]))
    return labelled(rows, {"yes": "yes", "no": "no", "maybe": "maybe"}, "final_decision")


ENTRY = Entry(
    name="pubmedqa",
    title="PubMedQA",
    category="medicine",
    licence="MIT",
    citation="Jin et al. 2019",
    source=SOURCE,
    checked="complete",
    size=500,
    rows=_rows,
    **cloze("Abstract: {abstract}\nQuestion: {QUESTION}\nAnswer:", "Abstract: {abstract}\nQuestion: {QUESTION}"),
)
