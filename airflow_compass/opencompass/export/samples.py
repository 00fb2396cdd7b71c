"""A model's samples on a dataset, in OpenCompass's shapes and in its order."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from airflow_compass.opencompass.export.details import details_type, question_details, reply_details, rotation_details
from airflow_compass.opencompass.export.predictions import generation_record, likelihood_record, takes_turns
from airflow_compass.records import PlannedDataset
from airflow_compass.results.reader import Pair, RunReader, SampleResult
from airflow_compass.results.requests import questions
from airflow_compass.store.disk_collections import DiskList

ExportedSample = tuple[dict[str, Any], dict[str, Any] | None]
"""A reply's record for predictions/, and its entry for the details in results/, if it has one."""


def exported_samples(run: RunReader, pair: Pair, *, with_details: bool) -> Iterator[ExportedSample]:
    """Yield each reply's record and details. `with_details` needs the pair's shards to be scored."""
    model, dataset = run.plan.models[pair[0]], run.plan.datasets[pair[1]]
    as_turns, with_lengths = takes_turns(model), run.plan.outputs.lengths

    def record_of(result: SampleResult) -> dict[str, Any]:
        if dataset.method != "gen":
            return likelihood_record(result.sample, result.reply, dataset.method)
        return generation_record(
            result.sample, result.request, result.reply, as_turns=as_turns, with_lengths=with_lengths
        )

    def export_question(number: int, results: Sequence[SampleResult]) -> Iterable[ExportedSample]:
        if dataset.circular:
            # OpenCompass turns the options the other way round.
            results = [results[0], *reversed(results[1:])]
        records = [record_of(result) for result in results]
        if not with_details:
            return [(record, None) for record in records]
        return zip(records, _details(dataset, number, results, records), strict=True)

    # OpenCompass lists all questions once for each repeat, but keeps a question's rotations together.
    later_repeats = [DiskList() for _ in range(dataset.repeats - 1)]
    for number, results in enumerate(questions(run.samples(*pair), dataset.repeats)):
        for repeat, sample in enumerate(export_question(number, results)):
            if repeat == 0 or dataset.circular:
                yield sample
            else:
                later_repeats[repeat - 1].append(pickle.dumps(sample))
    for samples in later_repeats:
        yield from map(pickle.loads, samples)


def _details(
    dataset: PlannedDataset, number: int, results: Sequence[SampleResult], records: Sequence[dict[str, Any]]
) -> Sequence[dict[str, Any] | None]:
    """Return an entry for each repeat of a question. Where one entry covers them all, it goes with the first."""
    verdicts = [result.verdict for result in results if result.verdict is not None]
    if details_type(dataset):
        return [reply_details(record, verdict) for record, verdict in zip(records, verdicts, strict=True)]
    if dataset.circular:
        first = number * dataset.repeats
        return [
            rotation_details(dataset, first + turn, sample=result.sample, record=records[turn], verdict=verdicts[turn])
            for turn, result in enumerate(results)
        ]
    return [question_details(dataset, number, records, verdicts), *(None for _ in results[1:])]
