"""CRUXEval-O: predicting what a short function returns."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("facebookresearch/cruxeval", "190faf16d175b5847b0af05d937872b1fb395942")

ENTRY = Entry(
    name="cruxeval",
    title="CRUXEval-O",
    category="code",
    licence="MIT",
    citation="Gu et al. 2024",
    source=SOURCE,
    checked="complete",
    size=800,
    rows=lambda _: SOURCE.rows("data/cruxeval.jsonl"),
    settings={
        "instruction": "Complete each assertion with the literal that the call returns. Explain nothing.",
        "prompt": "{code}\nassert f({input}) ==",
        "answer": "output",
        "shots": 2,
        "scorer": "execution",
    },
    max_tokens=512,
    base_stops=["\n"],
)
