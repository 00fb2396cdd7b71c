"""A dataset and its scorer as `plan` has pinned them."""

from collections.abc import Sequence
from typing import Any, Literal

from airflow_compass.records.base import Record
from airflow_compass.spec import Method


class PlannedScorer(Record):
    name: str
    settings: dict[str, Any] = {}
    version: str
    """Changes whenever a verdict could."""
    source: str | None = None
    """The text of a user's scorer file, which a pod could not otherwise see."""
    turns: int = 1
    """Of the longest conversation."""

    @property
    def is_users(self) -> bool:
        return ":" in self.name


class PlannedSubset(Record):
    name: str | None
    samples: int
    protocol: str
    drawn: list[int] | None = None
    """Under a `limit`, each sample's index in the whole subset."""

    @property
    def indexes(self) -> Sequence[int]:
        return self.drawn or range(self.samples)


class PlannedDataset(Record):
    name: str
    content: str
    """The digest of the stored samples."""
    protocol: str
    method: Method
    scorer: PlannedScorer
    metrics: list[str]
    """The primary one first. Empty where only a user's scorer can tell."""
    repeats: int
    subsets: list[PlannedSubset]
    mean_prompt_length: int
    average: Literal["samples", "subsets"] = "samples"
    k: list[int] = []
    """Of pass@k and G-Pass@k. Empty for the defaults."""
    circular: bool = False
    """The repeats are the rotations of a question's options."""
    has_images: bool = False
    judged: bool = False
    baseline: str | None = None
    """The model with whose replies a judge compares the others'."""
    directions: dict[str, bool] = {}
    """By metric, whether higher is better, where the spec says."""

    @property
    def samples(self) -> int:
        return sum(subset.samples for subset in self.subsets)
