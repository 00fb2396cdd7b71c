"""PubMedQA: research questions, answered from an abstract without its conclusion, test split."""

from airflow_compass.datasets.catalog.helpers.protocols import cloze
from airflow_compass.datasets.catalog.helpers.shapes import add_columns, labels_as_options, make_rows, read_json
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("pubmedqa/pubmedqa", "1cbae8e92f72f20c8d3747cbb3bf5bc53554d997")


def _rows(_: str) -> list[Row]:
    file = SOURCE.file("data/ori_pqal.json")
    papers, test = read_json(file), read_json(SOURCE.file("data/test_ground_truth.json"))
    rows = add_columns(
        make_rows((papers[pmid] for pmid in test), file), abstract=lambda row: "\n".join(row["CONTEXTS"])
    )
    return labels_as_options(rows, {"yes": "yes", "no": "no", "maybe": "maybe"}, "final_decision")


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
