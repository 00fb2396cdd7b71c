"""Replies that were made elsewhere, read from a JSON Lines file."""

import hashlib
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from airflow_compass.backends.base import Answers, Backend
from airflow_compass.backends.meter import Meter
from airflow_compass.backends.prompts import as_messages
from airflow_compass.backends.reasoning import split_reply
from airflow_compass.errors import InputError, no_such_file, suggest
from airflow_compass.filesystems import open_filesystem
from airflow_compass.records import PlannedDataset, PlannedModel, Reply, Request, SampleName
from airflow_compass.spec import validate
from airflow_compass.spec.backends import traits_of

_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")


class _Line(BaseModel, coerce_numbers_to_str=True):
    dataset: str
    subset: str | None = None
    index: int = Field(ge=0)
    repeat: int = Field(0, ge=0)
    turn: int = Field(1, ge=1)
    id: str | None = None
    response: str


@dataclass
class _Index:
    places: dict[tuple[SampleName, int], tuple[int, int]] = field(default_factory=dict)
    """By sample and turn, where its line starts and stops."""
    ids: dict[str, dict[tuple[str | None, int], list[tuple[str, str]]]] = field(default_factory=dict)
    """By dataset, then by subset and index: each line that states an id, with that id."""


class RecordedBackend(Backend):
    traits = traits_of("recorded")
    UNUSED_KEYS = ("adapter", "tokenizer", "base_url", "api_key_env", "options", "add")

    def resolve(self) -> PlannedModel:
        ingredients = {**self._identity(), "replies": hashlib.sha256(self._content).hexdigest()}
        return PlannedModel(
            spec=self.spec,
            ingredients=ingredients,
            source=self.spec.model,
            reuse="never",
            sees_images=True,
            backend_traits=self.traits,
        )

    def check_work(self, datasets: Mapping[str, PlannedDataset]) -> list[str]:
        subsets: dict[str, set[str | None]] = {}
        for name, _ in self._index.places:
            subsets.setdefault(name.dataset, set()).add(name.subset)
        for dataset in datasets.values():
            if dataset.name not in subsets:
                raise InputError(
                    f"{self.spec.model} has no line for the dataset {dataset.name!r}. {suggest(dataset.name, subsets)}"
                )
            planned = [subset.name for subset in dataset.subsets]
            if subsets[dataset.name].isdisjoint(planned):
                raise InputError(
                    f"{self.spec.model}: no line for {dataset.name!r} has one of its subsets, such as "
                    f"{json.dumps(planned[0])}. The file has {json.dumps(min(subsets[dataset.name], key=str))}."
                )
        return []

    def check_ids(self, dataset: str, ids: Iterable[tuple[str | None, int, str]]) -> None:
        stated = self._index.ids.get(dataset)
        if not stated:
            return
        for subset, index, sample_id in ids:
            for where, line_id in stated.get((subset, index), ()):
                if line_id != sample_id:
                    raise InputError(
                        f"{where}: its id is {line_id!r}, but index {index} of {dataset!r} is the sample "
                        f"{sample_id!r}. Mend the index, or record the replies again for today's rows."
                    )

    def answer(self, planned: PlannedModel, requests: Iterable[Request], meter: Meter | None = None) -> Answers:
        for request in requests:
            prompt = as_messages(request)
            if place := self._index.places.get((request.name, request.turn)):
                start, stop = place
                reasoning, text, _ = split_reply(str(json.loads(self._content[start:stop])["response"]))
                yield request, Reply(prompt=prompt, text=text, reasoning=reasoning)
            else:
                turn = f"'s turn {request.turn}" * (request.turn > 1)
                error = f"{self.spec.model} has no line for this sample{turn}."
                yield request, Reply(prompt=prompt, error=error, retryable=False)

    @cached_property
    def _content(self) -> bytes:
        """Read once, so that what is fingerprinted is what is scored."""
        try:
            fs, path = open_filesystem(self.spec.model)
            with fs.open(path, "rb", compression="infer") as file:
                content: bytes = file.read()
            if content.startswith(_BYTE_ORDER_MARKS):
                content = content.decode("utf-16").encode()
        except FileNotFoundError:
            raise no_such_file(f"{self.label}: the replies", self.spec.model) from None
        except (OSError, EOFError, UnicodeError) as error:
            raise InputError(f"{self.label}: cannot read {self.spec.model}: {error}") from None
        return content.removeprefix(b"\xef\xbb\xbf")

    @cached_property
    def _index(self) -> _Index:
        index = _Index()
        for where, place, data in self._lines():
            line = validate(_Line, data, where)
            name = SampleName(line.dataset, line.subset or None, line.index, line.repeat)
            if (name, line.turn) in index.places:
                raise InputError(
                    f"{where}: a second reply for {name}. Remove one, or number them with 'repeat' or 'turn'."
                )
            index.places[name, line.turn] = place
            if line.id:
                stated = index.ids.setdefault(line.dataset, {}).setdefault((name.subset, line.index), [])
                stated.append((where, line.id.strip()))
        return index

    def _lines(self) -> Iterator[tuple[str, tuple[int, int], Any]]:
        start = 0
        for number, text in enumerate(io.BytesIO(self._content), 1):
            where, stop = f"{self.spec.model}, line {number}", start + len(text)
            if text.strip():
                try:
                    yield where, (start, stop), json.loads(text)
                except (ValueError, RecursionError) as error:
                    raise InputError(f"{where}: not valid JSON ({error}). Write one UTF-8 object a line.") from None
            start = stop
