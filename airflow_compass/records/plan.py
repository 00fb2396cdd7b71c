"""A run's plan: its models, datasets and shards."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import computed_field

from airflow_compass.digest import digest
from airflow_compass.errors import InputError
from airflow_compass.records.base import FORMAT, Record
from airflow_compass.records.requests import Decoding
from airflow_compass.spec import GateSpec, Method, ModelSpec
from airflow_compass.spec.gates import QualitySpec
from airflow_compass.spec.outputs import Outputs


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


class SampleRange(Record):
    """A range of one dataset's samples, counted across its subsets."""

    dataset: str
    start: int
    stop: int
    decoding: Decoding

    def overlaps(self, other: "SampleRange") -> bool:
        return self.dataset == other.dataset and self.start < other.stop and other.start < self.stop


class Shard(Record):
    id: str
    """The digest of all that decides its artifacts."""
    label: str
    model: str
    pieces: list[SampleRange]


class PlanHeader(Record):
    """All of a plan but its shards, which can be very many."""

    format: int = FORMAT
    run: str
    name: str
    seed: int
    allow_failed: float
    max_cost: float | None = None
    cache_dir: str | None
    models: dict[str, PlannedModel]
    datasets: dict[str, PlannedDataset]
    groups: dict[str, dict[str, float]]
    gates: list[GateSpec]
    quality: QualitySpec
    notices: list[str]
    versions: dict[str, str]
    outputs: Outputs = Outputs()
    judge: PlannedModel | None = None
    """With its generation settings filled in."""

    @property
    def is_gated(self) -> bool:
        return bool(self.gates) or self.quality.can_fail_the_gate

    def members(self, name: str) -> dict[str, float]:
        """The weight of each dataset that a dataset's or a group's name stands for."""
        return {name: 1.0} if name in self.datasets else self.groups[name]

    def is_judged(self, shard: Shard) -> bool:
        """A baseline ties with itself, which needs no judge."""
        datasets = (self.datasets[piece.dataset] for piece in shard.pieces)
        return any(dataset.judged and dataset.baseline != shard.model for dataset in datasets)

    def compares(self, shard: Shard) -> bool:
        """Whether scoring the shard needs another shard's replies."""
        return any(self.datasets[piece.dataset].baseline not in (None, shard.model) for piece in shard.pieces)

    def requests_in(self, shard: Shard) -> int:
        """Count the shard's samples, each as often as it is repeated. A conversation counts once."""
        return sum((piece.stop - piece.start) * self.datasets[piece.dataset].repeats for piece in shard.pieces)

    def tolerated_failures(self, dataset: str) -> int:
        replies = self.datasets[dataset].samples * self.datasets[dataset].repeats
        # The nudge keeps 0.29 * 100, which is 28.999…, at 29.
        return int(self.allow_failed * replies + 1e-9)


class Plan(PlanHeader):
    shards: list[Shard]

    def shard(self, shard_id: str) -> Shard:
        for shard in self.shards:
            if shard.id == shard_id:
                return shard
        raise InputError(f"Run {self.run} was planned again without this shard. Clear plan with all that follows it.")
