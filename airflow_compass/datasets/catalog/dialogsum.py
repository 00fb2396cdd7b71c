"""DialogSum: everyday dialogues, test split, against the first summary as in the authors' baseline."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("cylnlp/dialogsum", "848cc8c05e0a04def79326539de827f1b28786a0")

ENTRY = Entry(
    name="dialogsum",
    title="DialogSum",
    category="summarisation",
    licence="CC-BY-NC-SA-4.0",
    citation="Chen et al. 2021",
    source=SOURCE,
    checked="complete",
    size=500,
    rows=lambda _: SOURCE.rows("DialogSum_Data/dialogsum.test.jsonl"),
    settings={
        "instruction": "Summarise the dialogue in one or two sentences.",
        "prompt": "Dialogue:\n{dialogue}\nSummary:",
        "answer": "summary1",
        "scorer": "rouge",
    },
    max_tokens=128,
    base_stops=["\n\n", "\nDialogue:"],
)
