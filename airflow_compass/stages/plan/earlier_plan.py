"""What a new plan keeps of the plan of a run that it carries on.

The cost of work depends on the cache and on measurements, which the run itself has changed. If it were cut anew, the
run's stored files would fit no shard, and Airflow's map indexes would stand for other work.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import yaml

from airflow_compass.errors import InputError
from airflow_compass.records import Decoding, Plan, PlannedDataset, PlannedModel, Shard
from airflow_compass.results.reader import RunReader
from airflow_compass.spec import Sharding
from airflow_compass.stages.plan.load_groups import Task
from airflow_compass.stages.plan.work import Work, WorkRange, make_shard
from airflow_compass.store import RunFolder
from airflow_compass.store.packs import DamagedError


def asked(model: PlannedModel, dataset: PlannedDataset, decoding: Decoding, seed: int) -> tuple[object, ...]:
    """Return all that decides one model's replies to one dataset, but for its room to reason."""
    questions = (dataset.name, dataset.questions)
    return model.spec.name, model.fingerprint, seed, questions, decoding.reply_settings(model.spec)


class EarlierPlan:
    """The shards of a run that is planned again, or that a new run builds on."""

    def __init__(self, run: RunFolder, plan: Plan) -> None:
        self._plan, self._reader = plan, RunReader(run, plan)
        self._sharding = _spec_sharding(run)

    @classmethod
    def of(cls, run: RunFolder) -> "EarlierPlan | None":
        """Return the run's plan, or None if it has none that can be read."""
        try:
            return cls(run, run.plan())
        except (DamagedError, InputError):
            return None

    def kept_tasks(self, work: Sequence[Work], sharding: Sharding | None, seed: int) -> list[Task] | None:
        """Return one model's shards as they were cut before, or None if its work or its `sharding` has changed."""
        name = work[0].model.spec.name
        shards = self._reader.shards_of(name)
        work_by_dataset = {item.dataset.name: item for item in work}
        if {piece.dataset for shard in shards for piece in shard.pieces} != work_by_dataset.keys():
            return None
        if sharding != (self._plan.models[name].spec.sharding or self._sharding):
            return None
        if len(self._unchanged(work, seed)) < len(work):
            return None
        tasks: defaultdict[str, Task] = defaultdict(list)
        for shard in shards:
            part = [WorkRange(work_by_dataset[piece.dataset], piece.start, piece.stop) for piece in shard.pieces]
            tasks[shard.load_group or shard.id].append(make_shard(part, shard.label, seed))
        return list(tasks.values())

    def same_tasks(self, kept_shards: Sequence[Shard], models: Mapping[str, PlannedModel]) -> list[Task]:
        """Put kept shards together as they were, as far as their models can still share a load."""
        # A shard's id changes with its scorer, but its label does not.
        groups = {shard.label: shard.load_group or shard.id for shard in self._plan.shards}
        tasks: defaultdict[tuple[str, str], Task] = defaultdict(list)
        for shard in kept_shards:
            base = models[shard.model].base
            tasks[groups[shard.label], base.key if base else shard.model].append(shard)
        return list(tasks.values())

    def answered_datasets(self, work: Sequence[Work], seed: int) -> set[str]:
        """Return the datasets of one model's work for which the run holds each reply."""
        answered = self._unchanged(work, seed)
        for shard in self._reader.shards_of(work[0].model.spec.name):
            datasets = {piece.dataset for piece in shard.pieces}
            if datasets & answered:
                answered -= self._reader.failed_replies(shard).keys() if self._reader.inference(shard) else datasets
        return answered

    def _unchanged(self, work: Sequence[Work], seed: int) -> set[str]:
        """Return the datasets of one model's work that it was asked just so before."""
        plan = self._plan
        decodings = {
            piece.dataset: piece.decoding
            for shard in self._reader.shards_of(work[0].model.spec.name)
            for piece in shard.pieces
        }
        unchanged = set()
        for item in work:
            name = item.dataset.name
            if name in decodings:
                before = asked(plan.models[item.model.spec.name], plan.datasets[name], decodings[name], plan.seed)
                if before == asked(item.model, item.dataset, item.decoding, seed):
                    unchanged.add(name)
        return unchanged


def _spec_sharding(run: RunFolder) -> Sharding | None:
    """Return the `sharding` at the top of the run's spec. A spec that is lost or damaged is taken to have none."""
    try:
        spec = yaml.safe_load((run.location / "configs/spec.yaml").read())
        return Sharding.model_validate(spec["sharding"])
    except (FileNotFoundError, yaml.YAMLError, KeyError, TypeError, ValueError):
        return None
