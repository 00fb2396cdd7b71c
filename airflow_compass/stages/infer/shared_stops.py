"""Sparing a dataset's other shards the first look that has stopped one of them."""

from collections.abc import Mapping

from airflow_compass.records import Plan, Shard
from airflow_compass.records.decisions import DatasetStop
from airflow_compass.store import RunFolder
from airflow_compass.store.run_metadata import RunMetadata


class SharedStops:
    """The stops of the datasets that a shard shares with others. A stop holds until its own shard is tried again."""

    def __init__(self, run: RunFolder, plan: Plan, shard: Shard) -> None:
        self._metadata, self._shard = RunMetadata(run), shard
        self._shard_ids = {other.id for other in plan.shards}
        self._datasets = [
            piece.dataset
            for piece in shard.pieces
            if plan.datasets[piece.dataset].method == "gen"
            and piece.stop - piece.start < plan.datasets[piece.dataset].samples
        ]
        self._adopted: dict[str, str] = {}

    def of_other_shards(self) -> dict[str, str]:
        """Return the reason for each dataset that another shard has stopped, and withdraw this shard's own stops."""
        for dataset in self._datasets:
            stop = self._metadata.dataset_stop(self._shard.model, dataset)
            if stop is None:
                continue
            is_same_plan = stop.shard in self._shard_ids and stop.reasoning_room == self._room(dataset)
            if stop.shard != self._shard.id and is_same_plan:
                self._adopted[dataset] = f"{stop.reason} Then try {stop.label} again first."
            else:
                self._metadata.write_dataset_stop(self._shard.model, dataset, None)
        return self._adopted

    def share(self, reasons: Mapping[str, str]) -> None:
        shard = self._shard
        for dataset in (reasons.keys() & self._datasets) - self._adopted.keys():
            stop = DatasetStop(
                shard=shard.id, label=shard.label, reasoning_room=self._room(dataset), reason=reasons[dataset]
            )
            self._metadata.write_dataset_stop(shard.model, dataset, stop)

    def _room(self, dataset: str) -> int:
        return next(piece.decoding.reasoning_room for piece in self._shard.pieces if piece.dataset == dataset)
