"""CRUXEval-I: finding arguments with which a short function returns a given value."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("facebookresearch/cruxeval", "190faf16d175b5847b0af05d937872b1fb395942")

ENTRY = Entry(
    name="cruxeval_input",
    title="CRUXEval-I",
    category="code",
    licence="MIT",
    citation="Gu et al. 2024",
    source=SOURCE,
    checked="complete",
    size=800,
    variant_of="cruxeval",
    rows=lambda _: SOURCE.rows("data/cruxeval.jsonl"),
    settings={
        "instruction": "Give a call of f that returns the value. Write the call alone.",
        "prompt": "{code}\nValue: {output}\nCall:",
        "solution": "f({input})",
        "answer": "input",
        "shots": 2,
        "scorer": {"execution": {"predict": "input"}},
    },
    max_tokens=512,
    base_stops=["\n"],
)
