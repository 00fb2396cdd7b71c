"""A whole spec."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from airflow_compass.spec.base import Name, Section, Text, require_known
from airflow_compass.spec.datasets import DatasetSpec, Group
from airflow_compass.spec.gates import GateSpec, QualitySpec, check_gate_names
from airflow_compass.spec.models import JudgeSpec, ModelSpec, Sharding
from airflow_compass.spec.outputs import Outputs
from airflow_compass.spec.suites import with_suites_expanded

DEFAULT_NAME = "default"


class Spec(Section):
    """An evaluation: models, datasets and gates."""

    format: int = Field(1, ge=1, le=1)
    name: Name = DEFAULT_NAME
    work_dir: Text | None = None
    """Where runs are stored: a folder or any fsspec URL."""
    cache_dir: Text | None = None
    """Where replies are cached. Default: .cache in the work dir."""
    seed: int = 0
    models: list[ModelSpec] = Field(min_length=1)
    datasets: list[DatasetSpec] = Field(min_length=1)
    judge: JudgeSpec | None = None
    max_cost: float | None = Field(None, ge=0)
    """The most that the run may spend on APIs, over all its tries, in the currency of the models' prices."""
    sharding: Sharding = Sharding()
    allow_failed: float = Field(0, ge=0, lt=1)
    """The share of failed samples, for each model and dataset, with which a score is still published."""
    groups: dict[Name, Group] = {}
    """Averages of datasets: a list of names, or a weight for each name."""
    gates: list[GateSpec] = []
    quality: QualitySpec = QualitySpec()
    outputs: Outputs = Outputs()

    @property
    def is_gated(self) -> bool:
        return bool(self.gates) or self.quality.can_fail_the_gate

    @model_validator(mode="before")
    @classmethod
    def _expand_suites(cls, data: Any) -> Any:
        return with_suites_expanded(data)

    @field_validator("datasets", mode="before", json_schema_input_type=list[str | DatasetSpec])
    @classmethod
    def _expand_names(cls, datasets: Any) -> Any:
        if not isinstance(datasets, list):
            return datasets
        return [{"name": dataset} if isinstance(dataset, str) else dataset for dataset in datasets]

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        datasets = [dataset.name for dataset in self.datasets]
        _require_unique("datasets", datasets)
        _require_unique("models", (model.name for model in self.models))
        if self.judge and self.judge.name in (model.name for model in self.models):
            raise ValueError(f"judge: a model is named {self.judge.name!r} too. Give the judge a name of its own")
        for key in ("sharding", "datasets", "optional"):
            if getattr(self.judge, key, None):
                raise ValueError(f"judge.{key}: this is for the evaluated models only. Remove it")
        for position, model in enumerate(self.models):
            for name in model.datasets or ():
                require_known(f"models[{position}].datasets", "dataset of this spec", name, datasets)
        datasets_of = {model.name: model.datasets or datasets for model in self.models}
        for group, members in self.groups.items():
            if group in datasets:
                raise ValueError(f"groups.{group}: a dataset has that name too. Give the group a name of its own")
            for name in members:
                require_known(f"groups.{group}", "dataset of this spec", name, datasets)
        check_gate_names(self.gates, datasets_of, self.groups)
        return self


def _require_unique(section: str, names: Iterable[str]) -> None:
    # Folded, since names become paths and some file systems ignore case.
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise ValueError(f"{count} {section} are named {name!r}. Give each a name of its own")
