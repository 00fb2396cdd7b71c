"""A model as `plan` has pinned it."""

from functools import cached_property
from typing import Any, Literal

from pydantic import computed_field

from airflow_compass.digest import digest
from airflow_compass.records.base import Record
from airflow_compass.spec import Method, ModelSpec


class PlannedModel(Record):
    spec: ModelSpec
    """With each moving part pinned: revisions, chat, dtype."""
    ingredients: dict[str, Any]
    """All that can change a reply, and nothing else."""
    source: str
    reuse: Literal["always", "within_run", "never"] = "always"
    methods: list[Method] = ["gen"]
    window: int | None = None
    reply_shares_window: bool = True
    """False for an encoder-decoder."""
    sees_images: bool = False
    always_samples: bool = False
    """It samples in its own way although it is given no temperature, so repeats differ."""
    unavailable: str | None = None
    """Why an optional model could not be planned. Its shards fail with this."""

    @property
    def loads_weights(self) -> bool:
        return "weights" in self.ingredients

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def fingerprint(self) -> str:
        return digest(self.ingredients)
