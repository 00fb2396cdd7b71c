"""Makes a dataset of a task that a bridge has loaded from another tool."""

from collections.abc import Iterator
from typing import Literal

from airflow_compass.bridges.inspect.tasks import load_inspect_task
from airflow_compass.bridges.tasks import BridgedTask, load_task
from airflow_compass.datasets.dataset import Dataset
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.selection import select_rows
from airflow_compass.records import Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring import plan_scorer
from airflow_compass.spec import DatasetSpec
from airflow_compass.spec.datasets import MetricSpec
from airflow_compass.store.samples import Samples

# Inspect leaves the limit to the server, and its tasks count on room to think step by step.
_INSPECT_MAX_TOKENS = 4096


def load_bridged_dataset(spec: DatasetSpec, tool: str, target: str, *, seed: int) -> Dataset:
    """Load `opencompass:<target>`, `lm_eval:<target>` or `inspect:<target>`."""
    if tool == "inspect":
        return _load_inspect_dataset(spec, target, seed)
    task = load_task(spec, tool, target)
    # As in the tools, a task's generation settings beat the model's. The spec's beat both.
    overrides = {
        "generation": task.generation.overridden_by(spec.generation),
        "repeats": spec.repeats if spec.repeats > 1 else task.repeats,
    }
    return Dataset(
        spec=spec.model_copy(update=overrides),
        entry=_stand_in_entry(spec.name, tool, task.average, task.max_tokens),
        method=task.method,
        scorer=task.scorer,
        metrics=task.metrics,
        samples=Samples(_selected_samples(spec, task, seed)),
        notices=task.notices,
        subsets=[subset.name or "" for subset in task.subsets],
        min_tokens=task.min_tokens,
    )


def _load_inspect_dataset(spec: DatasetSpec, target: str, seed: int) -> Dataset:
    task = load_inspect_task(spec, target, lambda keys, count: select_rows(spec, keys, row_count=count, seed=seed))
    known = {name: higher for name, higher in task.directions.items() if higher is not None}
    settings = {"metrics": list(task.directions), "lacks_directions": known != task.directions}
    scorer = plan_scorer({"environment": settings}, f"Dataset {spec.name!r}")
    metrics = tuple(Metric(name=name, higher_is_better=known.get(name, True)) for name in task.directions)
    overrides = {
        "generation": task.generation.overridden_by(spec.generation),
        "repeats": task.repeats,
        "metrics": {name: MetricSpec(higher_is_better=higher) for name, higher in known.items()} | spec.metrics,
    }
    return Dataset(
        spec=spec.model_copy(update=overrides),
        entry=_stand_in_entry(spec.name, "inspect", "samples", _INSPECT_MAX_TOKENS),
        method="gen",
        scorer=scorer.model_copy(update={"metrics": metrics}),
        metrics=tuple(task.directions),
        samples=Samples(task.samples),
        notices=task.notices,
        subsets=[""],
        environment=task.environment,
    )


def _selected_samples(spec: DatasetSpec, task: BridgedTask, seed: int) -> Iterator[Sample]:
    for subset in task.subsets:
        indexes = select_rows(spec, subset.contents(), row_count=len(subset), seed=seed)
        yield from map(subset.sample, sorted(indexes))


def _stand_in_entry(name: str, tool: str, average: Literal["samples", "subsets"], max_tokens: int) -> Entry:
    """Return an entry with what `plan` asks of any public benchmark. It has no rows, since the samples are made."""
    return Entry(
        name=name,
        title=name,
        category="",
        licence="",
        citation="",
        source=tool,
        rows=lambda _: (),
        settings={},
        average=average,
        max_tokens=max_tokens,
    )
