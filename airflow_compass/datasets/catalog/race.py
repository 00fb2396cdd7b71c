"""RACE: English exams for Chinese pupils, test split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("ehovy/race", "2fec9fd81f1dc971569a9b729c43f2f0e6436637")

ENTRY = Entry(
    name="race",
    title="RACE",
    category="reading",
    licence="non-commercial research",
    citation="Lai et al. 2017",
    source=SOURCE,
    checked="schema",
    size=4934,
    subsets=["high", "middle"],
    rows=lambda school: add_columns(
        SOURCE.rows("test", school), options=lambda row: [option.strip() or "(blank)" for option in row["options"]]
    ),
    **multiple_choice("{article}\n\nQuestion: {question}", answer_is="letter"),
)
