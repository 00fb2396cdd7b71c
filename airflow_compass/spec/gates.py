"""A spec's gates and quality checks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from airflow_compass.spec.base import Section, Text, Texts, require_known

Check = Literal["duplicates", "leaked_examples", "empty", "cut_off", "unanswered", "looping"]
OnInconclusive = Literal["auto", "pass", "fail"]
Share = Annotated[float, Field(ge=0, le=1)]


class Baseline(Section):
    """What a candidate is compared with: a model of this run, of a pinned run, or of the last run that passed."""

    model: Text | None = None
    """Default, in another run: the model with the candidate's name."""
    run: Text | None = None
    """The name of a run in the work dir, or a run's folder or URL."""
    last_passed: bool = False
    """The latest earlier run of this evaluation in which the model got through its gates."""

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if self.run and self.last_passed:
            raise ValueError("give 'run' or 'last_passed', not both")
        if not (self.model or self.run or self.last_passed):
            raise ValueError("name a model of this spec, or give {run: ..., model: ...} or {last_passed: true}")
        return self

    @property
    def in_this_run(self) -> bool:
        return not (self.run or self.last_passed)


def _named(baseline: object) -> object:
    return {"model": baseline} if isinstance(baseline, str | int | float) else baseline


class GateSpec(Section):
    """A score that a model must reach, or a baseline that it must not fall behind."""

    model: Text
    dataset: Text | None = None
    """A dataset or a group. Default: each of the model's datasets."""
    subset: Text | None = None
    metric: Text | None = None
    """Default: the dataset's primary metric."""
    min_score: float | None = None
    """On the score's own scale, 0 to 100."""
    max_score: float | None = None
    baseline: Annotated[Baseline | None, BeforeValidator(_named, json_schema_input_type=str | Baseline | None)] = None
    """A model of this spec, {run: ..., model: ...} or {last_passed: true}."""
    max_drop: float | None = Field(None, ge=0)
    """How many points worse than the baseline the model may be."""
    on_inconclusive: OnInconclusive = "auto"
    """When a drop is neither shown nor ruled out: auto holds the model if its mean fell by more than max_drop."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if (self.baseline is None) != (self.max_drop is None):
            raise ValueError("'baseline' and 'max_drop' go together, as in {baseline: prod, max_drop: 1.0}")
        if self.baseline is None and not self.has_bounds:
            raise ValueError("a gate needs min_score or max_score, or a baseline with max_drop")
        if self.min_score is not None and self.max_score is not None and self.min_score > self.max_score:
            raise ValueError("min_score is above max_score, so nothing could pass")
        if self.subset and not self.dataset:
            raise ValueError("a gate on a subset must name its dataset")
        if self.baseline and self.baseline.in_this_run and self.baseline.model == self.model:
            raise ValueError("a model cannot be its own baseline. For its earlier scores, use {last_passed: true}")
        return self

    @property
    def has_bounds(self) -> bool:
        return self.min_score is not None or self.max_score is not None

    def anchored(self, absolute: Callable[[str], str]) -> Self:
        """With a pinned run's path passed through `absolute`. A bare name stays, and is looked for in the work dir."""
        if not (self.baseline and self.baseline.run and "/" in self.baseline.run):
            return self
        return self.model_copy(
            update={"baseline": self.baseline.model_copy(update={"run": absolute(self.baseline.run)})}
        )


class ReplyShares(Section):
    """The share of a model's replies to one dataset above which each flaw is a finding."""

    empty: Share = 0.05
    cut_off: Share = 0.1
    unanswered: Share = 0.2
    looping: Share = 0.05


class SuiteSpec(Section):
    """A Great Expectations suite of your own."""

    path: Text
    """The suite as JSON or YAML, in the shape that Great Expectations saves."""
    of: Literal["samples", "replies"] = "samples"
    datasets: Texts | None = Field(None, min_length=1)
    """Default: all."""
    blocks: bool = True
    """Whether an unmet expectation of critical severity stops the plan or fails the gate. Otherwise it warns."""


class QualitySpec(Section):
    """Checks of the datasets and of the replies."""

    max_share: ReplyShares = ReplyShares()
    block: list[Check] = []
    """Built-in checks that stop the plan or fail the gate, where they would only warn."""
    suites: list[SuiteSpec] = []

    @property
    def can_fail_the_gate(self) -> bool:
        return any(check in ReplyShares.model_fields for check in self.block) or any(
            suite.blocks and suite.of == "replies" for suite in self.suites
        )

    def anchored(self, absolute: Callable[[str], str]) -> Self:
        """With each path passed through `absolute`."""
        if not self.suites:
            return self
        suites = [suite.model_copy(update={"path": absolute(suite.path)}) for suite in self.suites]
        return self.model_copy(update={"suites": suites})


def check_gate_names(
    gates: Sequence[GateSpec], datasets_of: Mapping[str, list[str]], groups: Mapping[str, Mapping[str, float]]
) -> None:
    for position, gate in enumerate(gates):
        place, models = f"gates[{position}]", [gate.model]
        require_known(f"{place}.model", "model of this spec", gate.model, list(datasets_of))
        if gate.baseline and gate.baseline.in_this_run and gate.baseline.model:
            require_known(f"{place}.baseline", "model of this spec", gate.baseline.model, list(datasets_of))
            models.append(gate.baseline.model)
        needed = datasets_of[gate.model]
        if gate.dataset:
            require_known(f"{place}.dataset", f"dataset of model {gate.model!r}", gate.dataset, [*needed, *groups])
            is_group = gate.dataset not in needed
            if is_group and (gate.subset or gate.metric):
                raise ValueError(f"{place}: the group {gate.dataset!r} has no subsets, and no metric to choose")
            needed = list(groups[gate.dataset]) if is_group else [gate.dataset]
        for model in models:
            if lacking := [name for name in needed if name not in datasets_of[model]]:
                raise ValueError(
                    f"{place}: the gate covers {lacking[0]!r}, on which {model!r} is not evaluated. "
                    "Add it to that model's datasets, or name another dataset in the gate"
                )
