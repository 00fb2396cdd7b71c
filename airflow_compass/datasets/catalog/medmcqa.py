"""MedMCQA: India's medical entrance exams, validation split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("openlifescienceai/medmcqa", "91c6572c454088bf71b679ad90aa8dffcd0d5868")

ENTRY = Entry(
    name="medmcqa",
    title="MedMCQA",
    category="medicine",
    licence="Apache-2.0",
    citation="Pal et al. 2022",
    source=SOURCE,
    checked="schema",
    size=4183,
    rows=lambda _: SOURCE.rows("validation"),
    **multiple_choice(choices=["opa", "opb", "opc", "opd"], answer="cop", answer_is="index_from_0"),
)
