"""MMMU-Pro, standard setting: college questions with up to seven images and ten options."""

from airflow_compass.datasets.catalog.helpers.protocols import choice_with_reasoning, override
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub

SOURCE = Hub("MMMU/MMMU_Pro", "0d7426df4ccb3d8704a992fe6850abee7c262127")

ENTRY = Entry(
    name="mmmu_pro",
    title="MMMU-Pro, standard with ten options",
    category="vision",
    licence="Apache-2.0",
    citation="Yue et al. 2024",
    source=SOURCE,
    checked="schema",
    size=1730,
    rows=lambda _: SOURCE.rows("test", "standard (10 options)"),
    departure="The images come first, by their numbers. The authors' overall score also has a vision setting.",
    **override(
        choice_with_reasoning(images=[f"image_{number}" for number in range(1, 8)], answer_is="letter", id="id"),
        methods=("gen",),
    ),
)
