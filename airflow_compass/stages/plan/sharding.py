"""Cutting a run's work into shards. How it is cut never changes a result."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from airflow_compass import limits
from airflow_compass.digest import digest
from airflow_compass.errors import InputError
from airflow_compass.records import Decoding, PlannedDataset, PlannedModel, SampleRange, Shard
from airflow_compass.spec import Sharding

_CHARACTERS_PER_TOKEN = 4
_FEWEST_SAMPLES = 16
# A shard keeps the key of each request in memory, and max_samples does not count repeats.
_MOST_REPEATED_REQUESTS = 500_000
# A generated token costs many prompt tokens, but few replies use up their max_tokens.
_PROMPT_TOKENS_PER_REPLY_TOKEN = 2


@dataclass(frozen=True)
class Work:
    """One model on one dataset."""

    model: PlannedModel
    dataset: PlannedDataset
    decoding: Decoding

    @property
    def reply_settings(self) -> str:
        return self.decoding.reply_settings(self.model.spec)

    @property
    def sample_cost(self) -> int:
        """A rough cost of one sample with its repeats, in prompt tokens."""
        reply = _PROMPT_TOKENS_PER_REPLY_TOKEN * self.decoding.max_tokens if self.dataset.method == "gen" else 0
        return self.dataset.repeats * (self.dataset.mean_prompt_length // _CHARACTERS_PER_TOKEN + reply + 1)


class _Range(NamedTuple):
    work: Work
    start: int
    stop: int


_Part = list[_Range]
"""The samples of one shard."""


def cut_shards(work: Sequence[Work], default: Sharding, seed: int, most: int | None) -> list[Shard]:
    """Cut each model's work as its `sharding` says, and pack it more tightly if that makes over `most` shards."""
    work_by_model = [list(group) for _, group in itertools.groupby(work, key=lambda item: item.model.spec.name)]
    shardings = [items[0].model.spec.sharding or default for items in work_by_model]
    counts = [_shard_count(items, sharding) for items, sharding in zip(work_by_model, shardings, strict=True)]
    limit = _limit_for_each_model(counts, most) if most and sum(counts) > most else max(counts, default=0)
    total = sum(min(count, limit) for count in counts)
    if total > limits.MAX_SHARDS:
        raise InputError(
            f"sharding: this would make {total:,} shards, and the limit is {limits.MAX_SHARDS:,}. "
            "Raise max_samples, lower per_dataset or --max-num-workers, or set a small per_model."
        )
    shards: list[Shard] = []
    for items, sharding, count in zip(work_by_model, shardings, counts, strict=True):
        shards += _shards(_pack(items, limit) if count > limit else _cut(items, sharding), seed)
    return shards


def _limit_for_each_model(shard_counts: Sequence[int], most: int) -> int:
    """Return the highest limit on one model's shards that keeps the total within `most`."""
    for limit in range(most, 0, -1):
        if sum(min(count, limit) for count in shard_counts) <= most:
            return limit
    raise InputError(f"{len(shard_counts)} models need more than the {most} mapped tasks of [core] max_map_length.")


def _cut(work: Sequence[Work], sharding: Sharding) -> list[_Part]:
    if sharding.per_model:
        return _pack(work, sharding.per_model)
    return [part for item in work for part in _pack([item], _part_count(item.dataset, sharding))]


def _shard_count(work: Sequence[Work], sharding: Sharding) -> int:
    """Return the most shards that `_cut` would make, without making them."""
    if sharding.per_model:
        return min(sharding.per_model, sum(item.dataset.samples for item in work))
    return sum(_part_count(item.dataset, sharding) for item in work)


def _part_count(dataset: PlannedDataset, sharding: Sharding) -> int:
    samples = dataset.samples
    most_samples = sharding.max_samples
    if dataset.repeats > 1:
        most_samples = min(most_samples, _MOST_REPEATED_REQUESTS // dataset.repeats)
    return max(math.ceil(Fraction(samples, most_samples)), min(sharding.per_dataset, samples // _FEWEST_SAMPLES))


def _pack(work: Sequence[Work], count: int) -> list[_Part]:
    """Divide the samples, in order, into up to `count` parts of even cost."""
    total_cost = sum(item.sample_cost * item.dataset.samples for item in work)
    parts: dict[int, _Part] = {}
    packed_cost = 0
    for item in work:
        start = 0
        while start < item.dataset.samples:
            number = packed_cost * count // total_cost
            # The cost that this part still takes, times `count`, which keeps it a whole number.
            room = (number + 1) * total_cost - packed_cost * count
            fitting_samples = math.ceil(Fraction(room, item.sample_cost * count))
            stop = min(start + fitting_samples, item.dataset.samples)
            parts.setdefault(number, []).append(_Range(item, start, stop))
            packed_cost += (stop - start) * item.sample_cost
            start = stop
    return list(parts.values())


def _shards(model_parts: Sequence[_Part], seed: int) -> Iterator[Shard]:
    for subject, group in itertools.groupby(model_parts, key=_subject):
        parts = list(group)
        for number, ranges in enumerate(parts, 1):
            model = ranges[0].work.model
            contents = [
                (item.dataset.name, item.dataset.protocol, item.dataset.repeats, start, stop, item.reply_settings)
                for item, start, stop in ranges
            ]
            yield Shard(
                id=digest(model.spec.name, model.fingerprint, seed, contents),
                label=f"{model.spec.name} / {subject} / {number} of {len(parts)}",
                model=model.spec.name,
                pieces=[
                    SampleRange(dataset=item.dataset.name, start=start, stop=stop, decoding=item.decoding)
                    for item, start, stop in ranges
                ],
            )


def _subject(part: _Part) -> str:
    """Name a shard's datasets, for its label."""
    first = part[0].work.dataset.name
    return first if len(part) == 1 else f"{first} and {len(part) - 1} more"
