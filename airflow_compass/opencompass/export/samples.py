"""A model's samples on a dataset, in OpenCompass's shapes and in its order."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from airflow_compass.opencompass.export.details import (
    details_type,
    generation_details,
    likelihood_details,
    question_details,
    rotation_details,
)
from airflow_compass.opencompass.export.predictions import generation_record, likelihood_record
from airflow_compass.read_ahead import read_ahead
from airflow_compass.records import PlannedDataset, Verdict
from airflow_compass.results.reader import Pair, RunReader, SampleResult
from airflow_compass.results.requests import group_by_question
from airflow_compass.store.disk_collections import DiskList

ExportedSample = tuple[dict[str, Any], dict[str, Any] | None]
"""A reply's record for predictions/, and its entry for the details in results/, if it has one."""


def exported_samples(run: RunReader, pair: Pair, *, with_details: bool) -> Iterator[ExportedSample]:
    """Yield each reply's record and details. `with_details` needs the pair's shards to be scored."""
    model, dataset = run.plan.models[pair[0]], run.plan.datasets[pair[1]]
    results = read_ahead(run.samples(*pair))
    if dataset.circular:
        results = _with_rotations_reversed(results, dataset.repeats)

    if dataset.method != "gen":
        samples = _likelihood_samples(results, dataset.method, with_details=with_details)
    else:
        as_turns, with_lengths = model.takes_turns, run.plan.outputs.lengths
        records = (
            (generation_record(result, as_turns=as_turns, with_lengths=with_lengths), result) for result in results
        )
        samples = _with_details(records, dataset) if with_details else ((record, None) for record, _ in records)

    # OpenCompass lists all questions once for each repeat, but keeps a question's rotations together.
    if dataset.repeats > 1 and not dataset.circular:
        return _in_order_of_repeats(samples, dataset.repeats)
    return samples


def _with_rotations_reversed(results: Iterable[SampleResult], rotations: int) -> Iterator[SampleResult]:
    """OpenCompass turns the options the other way round."""
    for unrotated, *rotated in group_by_question(results, rotations):
        yield unrotated
        yield from reversed(rotated)


def _likelihood_samples(
    results: Iterable[SampleResult], method: str, *, with_details: bool
) -> Iterator[ExportedSample]:
    for result in results:
        record, options = likelihood_record(result.sample, result.reply, method)
        details = likelihood_details(record, options, _verdict(result)) if with_details else None
        yield record, details


def _with_details(
    records: Iterable[tuple[dict[str, Any], SampleResult]], dataset: PlannedDataset
) -> Iterator[ExportedSample]:
    """Add the details of generated replies. Where one entry covers a question's repeats, it goes with the first."""
    if details_type(dataset):
        for record, result in records:
            yield record, generation_details(record, _verdict(result))
    elif dataset.circular:
        for number, (record, result) in enumerate(records):
            yield (
                record,
                rotation_details(dataset, number, sample=result.sample, record=record, verdict=_verdict(result)),
            )
    else:
        for number, question in enumerate(group_by_question(records, dataset.repeats)):
            repeats = [record for record, _ in question]
            verdicts = [_verdict(result) for _, result in question]
            yield repeats[0], question_details(dataset, number, repeats, verdicts)
            for record in repeats[1:]:
                yield record, None


def _verdict(result: SampleResult) -> Verdict:
    assert result.verdict is not None, "only a pair with a complete score has details"
    return result.verdict


def _in_order_of_repeats(samples: Iterable[ExportedSample], repeats: int) -> Iterator[ExportedSample]:
    """Yield the first repeat of every question, then the second, and so on. The later ones wait on disk."""
    waiting = DiskList()
    for first, *others in group_by_question(samples, repeats):
        yield first
        for sample in others:
            waiting.append(pickle.dumps(sample))
    for repeat in range(repeats - 1):
        for position in range(repeat, len(waiting), repeats - 1):
            yield pickle.loads(waiting[position])
