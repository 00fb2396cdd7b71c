"""A shard's requests. Their order is the order of its stored replies and verdicts."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from airflow_compass.errors import IncompleteError, abridged
from airflow_compass.records import (
    Message,
    PlanHeader,
    Preamble,
    Request,
    Sample,
    SampleName,
    SampleRange,
    Shard,
    characters,
)
from airflow_compass.spec.models import AddedText

Item = TypeVar("Item")

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 500


def range_samples(
    plan: PlanHeader, model: str, piece: SampleRange, stored_samples: Iterable[Sample]
) -> Iterator[tuple[SampleName, Sample]]:
    """Yield each repeat of each sample with its name, in the wording and the order of options that this model gets."""
    dataset = plan.datasets[piece.dataset]
    for stored in stored_samples:
        sample = stored.worded_for(plan.models[model])
        for repeat in range(dataset.repeats):
            yield SampleName(dataset.name, sample.subset, sample.index, repeat), sample.as_asked(repeat)


class RequestBuilder:
    """Makes the requests that one model is sent for one range of a dataset's samples."""

    def __init__(self, plan: PlanHeader, model: str, piece: SampleRange, read_image: Callable[[str], bytes]) -> None:
        self._dataset = plan.datasets[piece.dataset]
        self._decodings = {subset.name: piece.decoding.for_subset(subset.name) for subset in self._dataset.subsets}
        self._seed, self._added, self._read_image = plan.seed, plan.models[model].spec.add, read_image

    def __call__(self, name: SampleName, sample: Sample) -> Request:
        request = Request(
            name=name,
            preamble=sample.preamble,
            question=sample.question,
            method=self._dataset.method,
            continuations=sample.continuations,
            decoding=self._decodings[sample.subset],
            run_seed=self._seed,
            contexts=sample.contexts,
            same_as=name.repeat % (len(sample.rotations) + 1) if self._dataset.circular else None,
            read_image=self._read_image,
            tools=sample.tools,
        )
        return with_added_text(request, self._added)


def with_added_text(request: Request, added: AddedText | None) -> Request:
    """Return the request with the text that the spec's `add` gives this model."""
    if added is None or request.is_whole_text:
        return request
    preamble = request.preamble
    if added.system:
        texts = [added.system, *(message["content"] for message in preamble.system[:1])]
        system = [Message(role="system", content="\n\n".join(texts)), *preamble.system[1:]]
        preamble = Preamble(**preamble.model_dump() | {"system": system})
    contexts = [(added.before or "") + text for text in request.contexts]
    return replace(
        request, preamble=preamble, question=with_added_to_question(request.question, added), contexts=contexts
    )


def with_added_to_question(messages: list[Message], added: AddedText | None) -> list[Message]:
    """Put `added.before` and `added.after` around the user's last message."""
    user_positions = [position for position, message in enumerate(messages) if message["role"] == "user"]
    if added is None or not user_positions:
        return messages
    last = user_positions[-1]
    content = (added.before or "") + messages[last]["content"] + (added.after or "")
    return [*messages[:last], messages[last] | {"content": content}, *messages[last + 1 :]]


def unshared_tokens(sample: Sample) -> float:
    """Estimate the tokens of all that a model reads for a sample, but for the preamble, which others may share."""
    messages = [*sample.question, *(message for turn in sample.later_turns for message in turn)]
    length = characters(messages) + sum(map(len, (*sample.continuations, *sample.contexts)))
    if sample.tools:
        length += len(json.dumps(sample.tools))
    images = sum(len(message.get("images", ())) for message in messages)
    return length / CHARACTERS_PER_TOKEN + images * _TOKENS_PER_IMAGE


def shard_names(plan: PlanHeader, shard: Shard) -> Iterator[SampleName]:
    """Yield the name of each of the shard's requests, from the plan alone."""
    for piece in shard.pieces:
        dataset = plan.datasets[piece.dataset]
        offset = 0
        for subset in dataset.subsets:
            for index in subset.indexes[max(piece.start - offset, 0) : max(piece.stop - offset, 0)]:
                for repeat in range(dataset.repeats):
                    yield SampleName(dataset.name, subset.name, index, repeat)
            offset += subset.samples


def group_by_question(items: Iterable[Item], repeats: int) -> Iterator[tuple[Item, ...]]:
    """Group items that come one for each request into a tuple for each question."""
    return zip(*[iter(items)] * repeats, strict=True)


def describe_failures(failures: Iterable[tuple[SampleName, str]]) -> str:
    """Say how many samples failed, which, and their commonest error. Datasets that differ in that are told apart."""
    by_dataset: defaultdict[str, list[tuple[SampleName, str]]] = defaultdict(list)
    for name, error in failures:
        by_dataset[name.dataset].append((name, error))
    names_by_cause: defaultdict[str, list[SampleName]] = defaultdict(list)
    for dataset_failures in by_dataset.values():
        names, errors = zip(*dataset_failures, strict=True)
        names_by_cause[Counter(errors).most_common(1)[0][0]] += names
    return " ".join(
        f"{len(names)} failed ({abridged(map(str, names), 3)}). {cause}" for cause, names in names_by_cause.items()
    )


def intolerable_datasets(plan: PlanHeader, failed: Iterable[SampleName]) -> set[str]:
    """Return the datasets for which these failures alone exceed what `allow_failed` permits."""
    counts = Counter(name.dataset for name in failed)
    return {dataset for dataset, count in counts.items() if count > plan.tolerated_failures(dataset)}


def require_tolerable(
    plan: PlanHeader, shard: Shard, failures: list[tuple[SampleName, str]], *, retryable: bool
) -> None:
    """Raise if this shard's failures alone exceed what `allow_failed` permits for a dataset."""
    if datasets := intolerable_datasets(plan, (name for name, _ in failures)):
        problem = describe_failures((name, error) for name, error in failures if name.dataset in datasets)
        raise IncompleteError(f"{shard.label}: {problem}", retryable=retryable)
