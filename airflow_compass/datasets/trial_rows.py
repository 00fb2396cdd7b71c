"""Choosing the samples on which a scorer is tried: all of them where that is cheap, and else the odd ones first."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from airflow_compass.records import Sample, characters

_BUDGET = 1000
"""The number of short samples that are tried."""
_FEWEST = 3
_SHORT_QUESTION = 400
_SHORT_REFERENCE = 100
_LONGEST = 10_000
_MOST_CANDIDATES = 20_000
_ORDINARY = re.compile(r"[a-zA-Z0-9 ]+")
_KINDS = tuple(map(re.compile, ("[a-z]", "[A-Z]", "[0-9]", " ", r"[^\W\x00-\x7f]")))


def choose_trial_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples to try, in their order. The choice depends on nothing but the samples.

    References that look alike form a group, and each group gives its cheapest before any gives a second. So one
    fraction among ten thousand whole numbers is tried.
    """
    is_small = len(samples) <= _BUDGET
    seen: set[Hashable] = set()
    groups: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)
    for position, sample in enumerate(samples):
        text = str(sample.reference)
        key = hash((sample.subset, text, len(sample.choices)))
        if sample.reference is None or len(text) > _LONGEST or (key in seen and not is_small):
            continue
        shape = (sample.subset, _shape(text))
        if len(seen) < _MOST_CANDIDATES or (shape not in groups and len(groups) < _MOST_CANDIDATES):
            seen.add(key)
            groups[shape].append((_cost(sample, text), position))

    chosen: list[int] = []
    spent = 0
    in_turns = itertools.zip_longest(*sorted(map(sorted, groups.values()), key=len))
    for cost, position in filter(None, itertools.chain.from_iterable(in_turns)):
        if spent + cost <= _BUDGET or len(chosen) < _FEWEST:
            chosen.append(position)
            spent += cost
    return [samples[position] for position in sorted(chosen)]


def _cost(sample: Sample, reference: str) -> int:
    """Count a sample as so many short ones. The reader looks at the question, and ROUGE-L takes quadratic time."""
    return 1 + characters(sample.question) // _SHORT_QUESTION + len(reference) ** 2 // _SHORT_REFERENCE**2


def _shape(text: str) -> Hashable:
    """Return the kinds of character that a reference has, with each sign as a kind of its own."""
    signs = frozenset(character for character in _ORDINARY.sub("", text) if not character.isalnum())
    return signs, tuple(kind.search(text) is not None for kind in _KINDS)
