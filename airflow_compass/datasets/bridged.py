"""Makes a dataset of a task that a bridge has loaded from another tool."""

from collections.abc import Iterator

from airflow_compass.bridges.tasks import BridgedTask, load_task
from airflow_compass.datasets.dataset import Dataset
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.selection import select_rows
from airflow_compass.records import Sample
from airflow_compass.spec import DatasetSpec
from airflow_compass.store.samples import Samples


def load_bridged_dataset(spec: DatasetSpec, tool: str, target: str, *, seed: int) -> Dataset:
    """Load `opencompass:<target>` or `lm_eval:<target>`."""
    task = load_task(spec, tool, target)
    # As in the tools, a task's generation settings beat the model's. The spec's beat both.
    overrides = {
        "generation": task.generation.overridden_by(spec.generation),
        "repeats": spec.repeats if spec.repeats > 1 else task.repeats,
    }
    return Dataset(
        spec=spec.model_copy(update=overrides),
        entry=_stand_in_entry(spec.name, tool, task),
        method=task.method,
        scorer=task.scorer,
        metrics=task.metrics,
        samples=Samples(_selected_samples(spec, task, seed)),
        notices=task.notices,
        subsets=[subset.name or "" for subset in task.subsets],
        min_tokens=task.min_tokens,
    )


def _selected_samples(spec: DatasetSpec, task: BridgedTask, seed: int) -> Iterator[Sample]:
    for subset in task.subsets:
        indexes = select_rows(spec, subset.contents(), row_count=len(subset), seed=seed)
        yield from map(subset.sample, sorted(indexes))


def _stand_in_entry(name: str, tool: str, task: BridgedTask) -> Entry:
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
        average=task.average,
        max_tokens=task.max_tokens,
    )
