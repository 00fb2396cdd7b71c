"""MATH-Vision's testmini: the authors' own 304 problems for a quick look."""

from dataclasses import replace

from airflow_compass.datasets.catalog import math_vision

ENTRY = replace(
    math_vision.ENTRY,
    name="math_vision_mini",
    title="MATH-Vision, testmini",
    variant_of="math_vision",
    size=304,
    rows=lambda _: math_vision.read_split("testmini"),
)
