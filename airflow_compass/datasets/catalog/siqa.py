"""Social IQa: motives and feelings in social situations, development split."""

import re

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.protocols import (
    cloze,
)
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("AGI-Edgerunners/LLM-Adapters", "816657208af4db747803f87ba40a4c71383fed7a")


def _shaped(row: Row) -> Row:
    """The mirror wraps each question in a prompt of its own."""
    question, *options = re.split(
        r"\s+Answer[123]: ", row["instruction"].partition("question: ")[2].rpartition("\n\n")[0]
    )
    return row.with_values(question=question, options=options, answer=row["answer"].removeprefix("answer"))


ENTRY = Entry(
    name="siqa",
    title="Social IQa",
    category="commonsense",
    licence="CC-BY-4.0",
    citation="Sap et al. 2019",
    source=SOURCE,
    checked="complete",
    size=1954,
    rows=lambda _: [_shaped(row) for row in SOURCE.rows("dataset/social_i_qa/test.json")],
    **cloze("Question: {question}\nAnswer:", answer_is="index_from_1"),
)
