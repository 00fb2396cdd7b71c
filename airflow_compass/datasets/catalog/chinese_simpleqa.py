"""Chinese SimpleQA: short factual questions in Chinese."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("OpenStellarTeam/ChineseSimpleQA", "8b1aa9ebc5b91092356eb61f20f355c5993e6ce5")

ENTRY = Entry(
    name="chinese_simpleqa",
    title="Chinese SimpleQA",
    category="factuality",
    licence="MIT",
    citation="He et al. 2024",
    source=SOURCE,
    checked="complete",
    size=3000,
    rows=lambda _: SOURCE.rows("data/chinese_simpleqa.jsonl"),
    departure="The judge's prompt is not the authors', but it gives their three grades.",
    settings={"prompt": "{question}", "answer": "answer", "scorer": {"judge": {"not_attempted": True}}},
    max_tokens=1024,
)
