"""A dataset's samples, kept as the lines that will be stored."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, overload

from pydantic_core import from_json, to_json

from airflow_compass.read_ahead import read_ahead
from airflow_compass.records import Preamble, Sample, characters
from airflow_compass.store.disk_collections import DiskList
from airflow_compass.store.sample_repeats import restore_repeats

_STORED_SEPARATELY = {"preamble"}


def sample_of(line: bytes, preamble: Preamble) -> Sample:
    """Parse a stored line, and give the sample its preamble back."""
    fields = from_json(line, cache_strings="keys")
    restore_repeats(fields)
    fields["preamble"] = preamble
    sample: Sample = Sample.__pydantic_validator__.validate_python(fields)
    return sample


class SubsetContent(NamedTuple):
    """What one subset holds. The order of the fields is part of a dataset's content digest."""

    name: str | None
    samples: int
    digest: str


class Samples(Sequence[Sample]):
    """A sequence of samples that waits on disk. What `plan` needs to know of them all is counted as they come."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._lines = DiskList()
        self._preambles: list[Preamble] = []
        self.subsets: list[SubsetContent] = []
        self.drawn: dict[str | None, list[int]] = {}
        """The indexes of each subset whose samples are not simply its first ones."""
        self.characters = self.most_rotations = self.most_turns = 0
        self.has_tools = False
        for name, group in itertools.groupby(read_ahead(samples), key=lambda sample: sample.subset):
            content = hashlib.sha256()
            indexes = []
            for sample in group:
                content.update(sample.preamble.digest.encode())
                content.update(self._add(sample))
                indexes.append(sample.index)
            self.subsets.append(SubsetContent(name, len(indexes), content.hexdigest()))
            if indexes[-1] != len(indexes) - 1:
                self.drawn[name] = indexes

    def line(self, position: int) -> bytes:
        return self._lines[position]

    def preamble(self, position: int) -> Preamble:
        return self._preambles[position]

    def __len__(self) -> int:
        return len(self._preambles)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __iter__(self) -> Iterator[Sample]:
        return read_ahead(map(sample_of, self._lines, self._preambles))

    @overload
    def __getitem__(self, position: int) -> Sample: ...

    @overload
    def __getitem__(self, position: slice) -> list[Sample]: ...

    def __getitem__(self, position: int | slice) -> Sample | list[Sample]:
        if isinstance(position, slice):
            return [self[index] for index in range(len(self))[position]]
        index = range(len(self))[position]
        return sample_of(self._lines[index], self._preambles[index])

    def _add(self, sample: Sample) -> bytes:
        line = Sample.__pydantic_serializer__.to_json(sample, exclude=_STORED_SEPARATELY, exclude_defaults=True)
        self._lines.append(line)
        self._preambles.append(sample.preamble)
        self.characters += sample.preamble.length + characters(sample.question)
        self.most_rotations = max(self.most_rotations, len(sample.rotations) + 1)
        self.most_turns = max(self.most_turns, len(sample.later_turns) + 1)
        if sample.tools:
            self.has_tools = True
            self.characters += len(to_json(sample.tools))
        return line
