"""What the store holds of one model on one dataset, read a shard at a time."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from airflow_compass.errors import IncompleteError
from airflow_compass.records import Plan, Reply, Request, Sample, Shard, Verdict
from airflow_compass.results.requests import shard_requests
from airflow_compass.store import RunFolder
from airflow_compass.store.run_folder import Inference

Pair = tuple[str, str]
"""A model's name and a dataset's."""


class Row(NamedTuple):
    sample: Sample
    request: Request
    reply: Reply
    verdict: Verdict | None


def shards_by_pair(shards: Iterable[Shard]) -> dict[Pair, list[Shard]]:
    found = defaultdict(list)
    for shard in shards:
        for piece in shard.pieces:
            found[shard.model, piece.dataset].append(shard)
    return dict(found)


def stored_pairs(run: RunFolder, plan: Plan, wanted: Collection[Pair]) -> Iterator[tuple[Pair, Iterator[Row]]]:
    """A pair's shards follow each other, so a shard that holds several pairs is still read only once."""

    def shard_rows(shard: Shard) -> Iterator[tuple[Pair, Row]]:
        inference = _inference(run, shard)
        verdicts = run.verdicts(shard, inference) or itertools.repeat(None)
        for asked, reply, verdict in zip(shard_requests(run, plan, shard), inference.replies, verdicts, strict=False):
            yield (shard.model, asked[1].name.dataset), Row(*asked, reply, verdict)

    shards = (own for own in plan.shards if any((own.model, piece.dataset) in wanted for piece in own.pieces))
    for pair, rows in itertools.groupby(itertools.chain.from_iterable(map(shard_rows, shards)), lambda own: own[0]):
        if pair in wanted:
            yield pair, (row for _, row in rows)


def stored_verdicts(run: RunFolder, plan: Plan, pair: Pair) -> Iterator[Verdict]:
    for shard in shards_by_pair(plan.shards)[pair]:
        yield from (own for own in run.verdicts(shard, _inference(run, shard)) or () if own.name.dataset == pair[1])


def _inference(run: RunFolder, shard: Shard) -> Inference:
    if inference := run.inference(shard):
        return inference
    raise IncompleteError(f"{shard.label}: its replies vanished while they were read.", retryable=True)
