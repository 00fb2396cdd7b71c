"""A baseline's stored replies, with the verdicts that the candidate's scorer gives them.

The baseline's own folder is only read. The new verdicts belong to the candidate's run.
"""

import itertools
from collections.abc import Iterable, Iterator

from airflow_compass.digest import digest
from airflow_compass.records import Plan, PlanHeader, PlannedDataset, Reply, Sample, Shard, Verdict
from airflow_compass.results.pairing import Side
from airflow_compass.results.reader import Inference, RunReader
from airflow_compass.scoring.pinned import function_versions, is_superseded
from airflow_compass.store import Location, packs
from airflow_compass.store.disk_collections import DiskList


def has_other_protocol(baseline: Side, dataset: PlannedDataset, subset: str | None) -> bool:
    """Whether the baseline has a score that cannot be compared as it is stored."""
    row = baseline.row(dataset.name, subset)
    protocols = {planned.name: planned.protocol for planned in dataset.subsets} | {None: dataset.protocol}
    return row is not None and row.score is not None and subset in protocols and row.protocol != protocols[subset]


def can_be_compared(side: Side, run: RunReader, datasets: Iterable[str], subset: str | None) -> bool:
    """Whether a baseline has a score on each dataset that is under the run's protocol, or can be rescored."""
    for name in datasets:
        row = side.row(name, subset)
        if row is None or row.score is None:
            return False
        if has_other_protocol(side, run.plan.datasets[name], subset) and obstacle_to_rescoring(side, run, name, subset):
            return False
    return True


def obstacle_to_rescoring(baseline: Side, run: RunReader, dataset: str, subset: str | None) -> str | None:
    """Return why the baseline's replies cannot be scored as those of `run` are, as a clause, or None if they can."""
    if not _asks_the_same(baseline.run, run, dataset, subset):
        return "its samples, prompt or method differ"
    if change := users_change_of_scoring(baseline.run, run, dataset):
        return change
    for model in _models_needed(baseline, run.plan, dataset):
        for shard in baseline.run.shards_of(model, dataset):
            if not baseline.run.folder.has_replies(shard) and baseline.run.inference(shard) is None:
                return "its scorer differs, and the store lacks its replies"
    return None


def users_change_of_scoring(earlier_run: RunReader, run: RunReader, name: str) -> str | None:
    """Return how the user has changed a dataset's scoring, as a clause. None if only an upgrade or the reader has.

    A measure that the user broke would score a baseline as low as any candidate, and so let every model pass.
    """
    earlier_plan, plan = earlier_run.plan, run.plan
    earlier, current = earlier_plan.datasets[name], plan.datasets[name]
    # An environment scores while it plays, so its stored episodes hold the old verdicts.
    if earlier.environment_identity != current.environment_identity:
        return "its environment, its max_steps or its simulated user differs"
    if function_versions(earlier.scorer) != function_versions(current.scorer):
        return "your scorer's function differs"
    is_same_scorer = (earlier.scorer.name, earlier.scorer.settings) == (current.scorer.name, current.scorer.settings)
    if not is_same_scorer and not is_superseded(earlier.scorer, current.scorer):
        return "its scorer or the scorer's settings differ"
    if current.judged and plan.judge:
        if earlier.judged and _judge_identity(earlier_plan) != _judge_identity(plan):
            return "its judge differs"
        if not earlier.judged and plan.judge.traits.replays:
            return "the recorded judge has no verdicts on its replies"
    if _rival_identity(earlier_run, name) != _rival_identity(run, name):
        return "it was judged against another model, or one with other settings"
    return None


class RescoredRun(RunReader):
    """One dataset of a baseline's run, as if the candidate's run had scored it.

    Its plan has the candidate's dataset, and the part of each of the baseline's shards that belongs to it.

    Args:
        baseline: The model whose replies are scored again.
        run: The candidate's run.
        dataset: The dataset's name.
        subset: The one subset to take, or None for all.
        root: The folder of the new verdicts. The default is that of the candidate's run.
    """

    def __init__(
        self, baseline: Side, run: RunReader, dataset: str, subset: str | None, root: Location | None = None
    ) -> None:
        self._source, self._dataset = baseline.run, dataset
        earlier, current = baseline.run.plan.datasets[dataset], run.plan.datasets[dataset]
        self._source_span = subset_span(earlier, subset)
        self._candidate_run, self._candidate_span = run, subset_span(current, subset)
        models = _models_needed(baseline, run.plan, dataset)
        self._source_shards = {shard.id: shard for model in models for shard in baseline.run.shards_of(model, dataset)}
        subsets = [planned for planned in current.subsets if subset in (None, planned.name)]
        as_asked = {"repeats": earlier.repeats, "subsets": subsets}
        if earlier.repeats != current.repeats:
            as_asked["k"] = earlier.k
        fields = {
            "models": {model: baseline.run.plan.models[model] for model in models},
            "datasets": {dataset: current.model_copy(update=as_asked)},
            "shards": [part for shard in self._source_shards.values() if (part := self._part_of(shard))],
            "seed": baseline.run.plan.seed,
            "allow_failed": max(baseline.run.plan.allow_failed, run.plan.allow_failed),
            "groups": {},
            "rescorings": [],
        }
        self.full_plan = Plan(**dict(run.plan) | fields)
        super().__init__(baseline.run.folder, self.full_plan)
        self.key = digest(baseline.run.folder.name, baseline.model, dataset, subset, current.protocol)
        """The name of the folder of its verdicts, which is the same in every run that needs them."""
        self._verdicts_folder = (root or run.folder.rescored) / self.key

    def is_done(self, shard: Shard) -> bool:
        """Whether the shard has its verdicts, and neither the scorer nor the judge failed on any reply."""
        if not self.is_scored(shard):
            return False
        pairs = zip(self.shard_replies(shard), self.shard_verdicts(shard), strict=True)
        return all(verdict.error is None or reply.error is not None for (_, reply), verdict in pairs)

    def write_verdicts(self, shard: Shard, verdicts: Iterable[Verdict]) -> None:
        file = self._verdict_file(shard)
        header = {"shard": shard.id, "of": self.require_replies(shard).content}
        packs.write_pack(file, header, DiskList(map(packs.line_of, verdicts)))
        self._packs.pop(file.url, None)

    def inference(self, shard: Shard) -> Inference | None:
        return self._source.inference(self._source_shards[shard.id])

    def damage(self, shard: Shard) -> packs.DamagedError | None:
        if self.inference(shard) is None:
            return self._source.damage(self._source_shards[shard.id])
        return super().damage(shard)

    def stored_samples(self, content: str, start: int, stop: int) -> Iterator[Sample]:
        offset = self._candidate_span.start
        return self._candidate_run.stored_samples(content, start + offset, stop + offset)

    def _replies(self, shard: Shard, inference: Inference, dataset: str | None) -> Iterator[Reply]:
        subsets = {subset.name for subset in self.plan.datasets[self._dataset].subsets}
        replies = self._source.shard_replies(self._source_shards[shard.id], self._dataset)
        return (reply for name, reply in replies if name.subset in subsets)

    def _verdict_file(self, shard: Shard) -> Location:
        return self._verdicts_folder / f"{shard.id}{packs.SUFFIX}"

    def _part_of(self, shard: Shard) -> Shard | None:
        """Return the part of one of the baseline's shards that is scored again, counted from the subset's start."""
        piece = next(piece for piece in shard.pieces if piece.dataset == self._dataset)
        span = self._source_span
        start, stop = max(piece.start, span.start) - span.start, min(piece.stop, span.stop) - span.start
        if start >= stop:
            return None
        part = piece.model_copy(update={"start": start, "stop": stop})
        return shard.model_copy(update={"pieces": [part], "label": f"{shard.label} of run {self._source.folder.name}"})


def subset_span(dataset: PlannedDataset, subset: str | None) -> range:
    """Return the positions of a subset's samples in its dataset, or those of all samples for None."""
    if subset is None:
        return range(dataset.samples)
    before = list(itertools.takewhile(lambda planned: planned.name != subset, dataset.subsets))
    start = sum(planned.samples for planned in before)
    return range(start, start + dataset.subsets[len(before)].samples)


def _models_needed(baseline: Side, plan: PlanHeader, dataset: str) -> list[str]:
    """Return the baseline's name, and that of the model against which a pairwise judge compared it."""
    rival = plan.datasets[dataset].baseline
    return [baseline.model, rival] if rival and rival != baseline.model else [baseline.model]


def _asks_the_same(first: RunReader, second: RunReader, name: str, subset: str | None) -> bool:
    first_dataset, second_dataset = first.plan.datasets[name], second.plan.datasets[name]
    if first_dataset.method != second_dataset.method:
        return False
    if first_dataset.content == second_dataset.content:
        return True
    # The runs may have chosen different subsets beside this one, and the plan has no digest of its samples alone.
    if subset is None or first_dataset.scorer.turns != second_dataset.scorer.turns:
        return False
    pairs = itertools.zip_longest(_subset_samples(first, name, subset), _subset_samples(second, name, subset))
    try:
        return all(one and other and one.model_dump() == other.model_dump() for one, other in pairs)
    except (FileNotFoundError, packs.DamagedError):
        return False


def _subset_samples(run: RunReader, name: str, subset: str) -> Iterator[Sample]:
    dataset = run.plan.datasets[name]
    span = subset_span(dataset, subset)
    return run.stored_samples(dataset.content, span.start, span.stop)


def _judge_identity(plan: PlanHeader) -> object:
    return plan.judge and (plan.judge.fingerprint, plan.judge.spec.generation)


def _rival_identity(run: RunReader, dataset: str) -> object:
    name = run.plan.datasets[dataset].baseline
    if name is None:
        return None
    rival = run.plan.models[name]
    return name, rival.fingerprint, Side(run, name).decodings[dataset].reply_settings(rival.spec)
