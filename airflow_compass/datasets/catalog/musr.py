"""MuSR: reasoning in several steps over a story."""

import ast

from airflow_compass.datasets.catalog.helpers.protocols import choice_with_reasoning
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("TAUR-Lab/MuSR", "7c365b439a222150f317764d4f16ae6c96d7d94a")

ENTRY = Entry(
    name="musr",
    title="MuSR",
    category="reasoning",
    licence="CC-BY-4.0",
    citation="Sprague et al. 2024",
    source=SOURCE,
    checked="schema",
    subsets=["murder_mysteries", "object_placements", "team_allocation"],
    average="subsets",
    rows=lambda domain: add_columns(SOURCE.rows(domain), options=lambda row: ast.literal_eval(row["choices"])),
    **choice_with_reasoning("{narrative}\n\nQuestion: {question}", answer="answer_index", answer_is="index_from_0"),
)
