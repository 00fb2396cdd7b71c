"""RACE: English exams for Chinese pupils, test split."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.protocols import lettered
from airflow_compass.datasets.shapes import derive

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
    rows=lambda school: derive(
        SOURCE.rows("test", school), options=lambda row: [own.strip() or "(blank)" for own in row["options"]]
    ),
    **lettered("{article}\n\nQuestion: {question}", answer_is="letter"),
)
