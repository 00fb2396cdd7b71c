"""Cutting a run's work into shards. How it is cut never changes a result."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from airflow_compass.digest import digest
from airflow_compass.errors import InputError
from airflow_compass.records import Decoding, PlannedDataset, PlannedModel, SampleRange, Shard
from airflow_compass.spec import Sharding

_CHARACTERS_PER_TOKEN = 4
_FEWEST_SAMPLES = 16
# A generated token costs many prompt tokens, but few replies use up their max_tokens.
_PROMPT_TOKENS_PER_REPLY_TOKEN = 2


@dataclass(frozen=True)
class Work:
    """One model on one dataset."""

    model: PlannedModel
    dataset: PlannedDataset
    decoding: Decoding

    @property
    def sample_cost(self) -> int:
        reply = _PROMPT_TOKENS_PER_REPLY_TOKEN * self.decoding.max_tokens if self.dataset.method == "gen" else 0
        return self.dataset.repeats * (self.dataset.mean_prompt_length // _CHARACTERS_PER_TOKEN + reply + 1)


_Range = tuple[Work, int, int]


def cut_shards(work: Sequence[Work], default: Sharding, seed: int, most: int | None) -> list[Shard]:
    by_model = [list(group) for _, group in itertools.groupby(work, key=lambda item: item.model.spec.name)]
    cuts = [_cut(own, own[0].model.spec.sharding or default) for own in by_model]
    if most and sum(map(len, cuts)) > most:
        if len(by_model) > most:
            raise InputError(f"{len(by_model)} models need more than the {most} mapped tasks of [core] max_map_length.")
        allowed = next(limit for limit in range(most, 0, -1) if sum(min(len(cut), limit) for cut in cuts) <= most)
        cuts = [cut if len(cut) <= allowed else _pack(own, allowed) for own, cut in zip(by_model, cuts, strict=True)]
    return [shard for cut in cuts for shard in _shards(cut, seed)]


def _cut(work: Sequence[Work], sharding: Sharding) -> list[list[_Range]]:
    if sharding.per_model:
        return _pack(work, sharding.per_model)
    return [part for item in work for part in _pack([item], _parts(item.dataset.samples, sharding))]


def _parts(samples: int, sharding: Sharding) -> int:
    return max(math.ceil(samples / sharding.max_samples), min(sharding.per_dataset, samples // _FEWEST_SAMPLES))


def _pack(work: Sequence[Work], count: int) -> list[list[_Range]]:
    """The samples in order, in up to `count` runs of even cost."""
    total = sum(item.sample_cost * item.dataset.samples for item in work)
    parts: list[list[_Range]] = [[] for _ in range(count)]
    spent = 0
    for item in work:
        start = 0
        while start < item.dataset.samples:
            part = spent * count // total
            room = -(-((part + 1) * total - spent * count) // (item.sample_cost * count))
            stop = min(start + room, item.dataset.samples)
            parts[part].append((item, start, stop))
            spent += (stop - start) * item.sample_cost
            start = stop
    return [part for part in parts if part]


def _shards(cut: Sequence[Sequence[_Range]], seed: int) -> Iterator[Shard]:
    for subject, group in itertools.groupby(cut, key=_subject):
        parts = list(group)
        for number, ranges in enumerate(parts, 1):
            model = ranges[0][0].model
            contents = [
                (item.dataset.name, item.dataset.protocol, item.dataset.repeats, start, stop, item.decoding.digest)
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


def _subject(ranges: Sequence[_Range]) -> str:
    first = ranges[0][0].dataset.name
    return first if len(ranges) == 1 else f"{first} and {len(ranges) - 1} more"
