"""PAWS: paraphrases among sentences that share most words, test split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("google-research-datasets/paws", "161ece9501cf0a11f3e48bd356eaa82de46d6a09")

ENTRY = Entry(
    name="paws",
    title="PAWS",
    category="language",
    licence="free for any purpose",
    citation="Zhang et al. 2019",
    source=SOURCE,
    checked="schema",
    size=8000,
    rows=lambda _: labels_as_options(SOURCE.rows("test", "labeled_final"), {"1": "Yes", "0": "No"}),
    **multiple_choice("1. {sentence1}\n2. {sentence2}\nDo they mean the same?"),
)
