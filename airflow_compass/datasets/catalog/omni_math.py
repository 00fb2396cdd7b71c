"""Omni-MATH: olympiad problems."""

from airflow_compass.datasets.catalog.helpers.protocols import boxed_answer
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("KbsdJames/Omni-MATH", "40ba231d8f16e29ecd40e6407e2c8640145a8f62")

ENTRY = Entry(
    name="omni_math",
    title="Omni-MATH",
    category="math",
    licence="Apache-2.0",
    citation="Gao et al. 2024",
    source=SOURCE,
    checked="schema",
    rows=lambda _: [row for row in SOURCE.rows("test") if row.text("answer").strip()],
    departure="The authors grade with a judge model. Here answers are compared by rule, which misses those in words.",
    **boxed_answer(max_tokens=8192),
)
