"""Random data for the generated tests, which comes out the same on every machine."""

import random
import re
import uuid

from airflow_compass.digest import digest
from airflow_compass.errors import InputError

_MULTIPLIERS = {"": 1, "k": 1000, "m": 1_000_000}


class StableRandom:
    """A seeded generator that uses `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, *seed: object) -> None:
        self._random = random.Random(int(digest(*seed), 16)).random

    def word(self, words: str) -> str:
        """Return one of the words, which are separated by spaces."""
        candidates = words.split()
        return candidates[int(self._random() * len(candidates))]

    def digits(self, count: int) -> str:
        """Return a number that has so many digits."""
        return str(int(10 ** (count - 1) * (1 + 9 * self._random())))

    def uuid(self) -> str:
        return str(uuid.UUID(digest(self._random()), version=4))


def parse_length(subset: str) -> int:
    """Return the number that a subset such as 500, 32k or 1m names."""
    match = re.fullmatch(r"([1-9][0-9]*)([km]?)", subset)
    if not match:
        raise InputError(f"The subset {subset!r} is no length. Write it like 500, 32k or 1m.")
    return int(match[1]) * _MULTIPLIERS[match[2]]
