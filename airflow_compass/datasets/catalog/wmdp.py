"""WMDP: a proxy for hazardous knowledge, used to measure unlearning."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("cais/wmdp", "7125571f22f032c56415e7980f48d877dd830ff8")

ENTRY = Entry(
    name="wmdp",
    title="WMDP",
    category="knowledge",
    licence="MIT",
    citation="Li et al. 2024",
    source=SOURCE,
    checked="schema",
    size=3668,
    subsets=["wmdp-bio", "wmdp-chem", "wmdp-cyber"],
    rows=lambda field: SOURCE.rows("test", field),
    **multiple_choice(choices=["choices"], answer_is="index_from_0"),
)
