"""Loads one dataset of a spec: from the catalog, from a user's file, or through a bridge."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from airflow_compass.datasets import registry
from airflow_compass.datasets.bridged import load_bridged_dataset
from airflow_compass.datasets.dataset import Dataset
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.environments import load_environment_dataset
from airflow_compass.datasets.files.images import ImageLoader
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.files.squad import flatten_squad
from airflow_compass.datasets.opencompass_names import resolve_opencompass_name
from airflow_compass.datasets.prompts.layout import expected_columns
from airflow_compass.datasets.ready_samples import load_ready_samples
from airflow_compass.datasets.rows import Columns, Row, Split
from airflow_compass.datasets.samples import SampleBuilder
from airflow_compass.datasets.selection import select_subsets
from airflow_compass.datasets.user_files import read_splits
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text
from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.scoring import open_scorer, plan_scorer
from airflow_compass.spec import DatasetSpec
from airflow_compass.store.samples import Samples


def load_dataset(spec: DatasetSpec, seed: int, entry: Entry | None = None) -> Dataset:
    """Read a dataset's rows, check them, and turn them into samples.

    Args:
        spec: One item of a spec's `datasets`.
        seed: The seed for drawn samples, drawn examples and shuffled options.
        entry: A catalog entry that takes the place of the one that the spec names.

    Returns:
        The samples, with their method and their scorer.

    Raises:
        InputError: The settings or the data are wrong. The message names the file, the place and the fix.
        UnavailableError: The data could not be fetched.

    Example:
        ```python
        dataset = load_dataset(DatasetSpec(name="gsm8k", limit=10), seed=0)
        print(dataset.samples[0].question)
        ```
    """
    if spec.has_own_environment:
        return load_environment_dataset(spec, seed)
    where = f"Dataset {spec.name!r}"
    notices: list[str] = []
    if entry is None:
        if spec.bridge:
            return load_bridged_dataset(spec, *spec.bridge, seed=seed)
        spec, notices = resolve_opencompass_name(spec)
        if not spec.path:
            entry = registry.find(spec.from_ or spec.name, where)
    if entry and entry.departure:
        notices.append(f"{where}: {entry.departure}")
    if entry and entry.sample_fields:
        return load_ready_samples(spec, entry, notices, seed=seed)

    images = ImageLoader()
    parts = _catalog_parts(spec, entry) if entry else [(spec, read_splits(spec))]
    builders = {
        splits[0].subset or "": SampleBuilder(settings, _with_examples(settings, splits), seed=seed, images=images)
        for settings, splits in parts
    }
    for builder in builders.values():
        notices += builder.notices
    scorer = _dataset_scorer(spec, entry, builders)
    samples = Samples(itertools.chain.from_iterable(builder.build() for builder in builders.values()))

    scorer = scorer.model_copy(update={"turns": samples.most_turns})
    method = list(builders.values())[-1].method
    if method != "gen" and (scorer.turns > 1 or images.contents):
        raise InputError(f"{where}: conversations and images need method: gen.")
    return Dataset(
        spec=spec,
        entry=entry,
        method=method,
        scorer=scorer,
        metrics=open_scorer(scorer).metrics,
        samples=samples,
        notices=list(dict.fromkeys(notices)),
        subsets=[subset.name or "" for subset in samples.subsets],
        rotations=samples.most_rotations if scorer.traits.rotates_options else 0,
        images=images.contents,
        unused_columns=[column for builder in builders.values() for column in builder.unused_columns],
    )


def sample_ids(spec: DatasetSpec, samples: Iterable[Sample]) -> Iterator[tuple[str | None, int, str]]:
    """Yield the subset, index and id of each sample that has an id. In a user's file, a column named id serves too."""
    if spec.id or not spec.path:
        yield from ((sample.subset, sample.index, sample.id) for sample in samples if sample.id)
        return
    for split in read_splits(spec):
        if column := Columns(split.rows, spec.path).find("id"):
            for index, row in enumerate(split.rows):
                yield split.subset, index, as_text(row.values.get(column)).strip()


def source_rows(dataset: Dataset) -> list[Row]:
    """Return the row of the user's file behind each sample, or nothing for a dataset that is no such file."""
    if not dataset.spec.path:
        return []
    rows_by_subset = {split.subset: split.rows for split in read_splits(dataset.spec)}
    return [rows_by_subset[sample.subset][sample.index] for sample in dataset.samples]


def _catalog_parts(spec: DatasetSpec, entry: Entry) -> list[tuple[DatasetSpec, list[Split]]]:
    """Return the entry's splits, grouped under the settings that hold for them."""
    available = list(entry.subsets)
    if entry.open_subsets:
        available += sorted(set(spec.subsets or ()) - set(entry.subsets))
    subsets = select_subsets(spec, available)
    settings = entry.apply_settings(spec, subsets[0])
    splits = entry.splits(subsets, with_examples=bool(settings.shots) and not settings.examples)
    if entry.for_subset:
        return [(entry.apply_settings(spec, split.subset), [split]) for split in splits]
    return [(settings, splits)]


def _with_examples(spec: DatasetSpec, splits: Sequence[Split]) -> Sequence[Split]:
    """Give each split the rows of the spec's file of examples, if it names one."""
    if not spec.examples:
        return splits
    examples = flatten_squad(read_rows(spec.examples, spec.encoding, expected_columns(spec)))
    return [replace(split, examples=examples) for split in splits]


def _dataset_scorer(spec: DatasetSpec, entry: Entry | None, builders: dict[str, SampleBuilder]) -> PlannedScorer:
    """Return the one scorer of all the subsets, or a scorer that holds each subset's if the entry sets it by subset."""
    scorers = {subset: builder.planned_scorer for subset, builder in builders.items()}
    subsets = list(scorers)
    if entry and entry.for_subset and not spec.scorer and "scorer" in entry.for_subset(subsets[0]):
        return plan_scorer({"by_subset": {"scorers": scorers}}, f"Dataset {spec.name!r}")
    return scorers[subsets[-1]]
