"""The built-in checks of a dataset's samples."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from airflow_compass.digest import digest
from airflow_compass.quality.cache import CachedResult, load_or_compute
from airflow_compass.quality.validation import FlawedRows, expect_values_to, validate_built_in
from airflow_compass.records import LETTERS, Message, Preamble, Sample
from airflow_compass.records.tool_shapes import call_text
from airflow_compass.store import Location
from airflow_compass.version import __version__

SAMPLE_FLAWS = {
    "empty_question": "questions are empty",
    "no_such_option": "references are not among the options",
    "duplicates": "questions appear more than once",
    "leaked_examples": "questions are also among the solved examples",
}
"""For each check, the words that follow the count in its finding."""

_FEWEST_SAMPLES_CACHED = 1000
"""Fewer samples than this are screened faster than an object store answers."""


class _ScreenedSample(NamedTuple):
    """The columns that the built-in suite sees."""

    length: int
    """The number of the question's characters."""
    answerable: bool
    identity: str
    """The digest of the question with its instruction, options and tools."""
    key: str
    """The digest of the question alone."""


class _CachedFlaws(CachedResult):
    flawed_rows: FlawedRows


def find_flawed_samples(
    samples: Sequence[Sample],
    content: str,
    cache_root: Location,
    *,
    has_separate_examples: bool,
    plays_rows: bool = False,
) -> FlawedRows:
    """Run the built-in checks on a dataset's samples.

    Args:
        samples: The samples. They are not read if the cache holds the result.
        content: The digest of the samples and their preambles.
        cache_root: The cache that runs share.
        has_separate_examples: False where the examples are drawn from the samples, and so are among them by design.
        plays_rows: Whether an environment is made from each row, which is then part of the question.
    """

    def check() -> _CachedFlaws:
        screened = map(_with_row_as_question, samples) if plays_rows else samples
        return _CachedFlaws(flawed_rows=_check(screened, cache_root, has_separate_examples=has_separate_examples))

    if len(samples) < _FEWEST_SAMPLES_CACHED:
        return check().flawed_rows
    # The version is in the key, since another release may have other checks.
    key = digest("samples", __version__, content, has_separate_examples, plays_rows)
    return load_or_compute(cache_root, key, _CachedFlaws, check).flawed_rows


def sample_row(sample: Sample) -> dict[str, Any]:
    """Return what a user's suite sees of a sample, beside the columns of their own file."""
    return {
        "subset": sample.subset,
        "index": sample.index,
        "prompt": "\n".join(message["content"] for message in sample.question),
        "choices": sample.choices,
        "reference": sample.reference,
        "tool_names": [tool["name"] for tool in sample.tools],
    }


def _check(samples: Iterable[Sample], cache_root: Location, *, has_separate_examples: bool) -> FlawedRows:
    rows = []
    preambles: dict[str, Preamble] = {}
    for sample in samples:
        preambles[sample.preamble.digest] = sample.preamble
        rows.append(_screen(sample))
    example_keys = _example_keys(preambles.values()) if has_separate_examples else set()

    has_duplicates = len({row.identity for row in rows}) < len(rows)
    if not has_duplicates and all(row.length and row.answerable and row.key not in example_keys for row in rows):
        return {}
    expectations = {
        "empty_question": expect_values_to("be_between", "length", min_value=1),
        "no_such_option": expect_values_to("be_in_set", "answerable", value_set=[True]),
        "duplicates": expect_values_to("be_unique", "identity"),
    }
    if example_keys:
        expectations["leaked_examples"] = expect_values_to("not_be_in_set", "key", value_set=sorted(example_keys))
    return validate_built_in(expectations, [row._asdict() for row in rows], cache_root)


def _with_row_as_question(sample: Sample) -> Sample:
    """Tasks may differ only in their state, and one that a simulated user opens has no question of its own."""
    state = Message(role="user", content=_quick_digest(sample.row))
    return sample.model_copy(update={"question": [*sample.question, state]})


def _screen(sample: Sample) -> _ScreenedSample:
    preamble = sample.preamble
    question = _normalize(chain(sample.question, *sample.later_turns))
    if not question:
        question = " ".join(sample.choices)
    # A bridge's sample has no choices, only the texts whose likelihoods are compared.
    options = [*sample.contexts, *sample.continuations] if preamble.verbatim else sample.choices
    return _ScreenedSample(
        length=len(question),
        answerable=_is_answerable(sample),
        identity=_quick_digest((question, _normalize(preamble.system), preamble.instruction, *options, *sample.tools)),
        key=_quick_digest(question),
    )


def _example_keys(preambles: Iterable[Preamble]) -> set[str]:
    """Return the digest of each solved example's question, to match a sample's `key`."""
    keys = set()
    for preamble in preambles:
        for example in preamble.examples:
            question = example[:-1] if example[-1]["role"] == "assistant" else example
            keys.add(_quick_digest(_normalize(question)))
    return keys


def _quick_digest(value: object) -> str:
    """Return a digest in a third of the time that `digest` takes. It is not stored, so it needs no fixed encoding."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _is_answerable(sample: Sample) -> bool:
    """Whether each letter in the reference names one of the sample's options, if it has any."""
    if not sample.choices or not sample.reference:
        return True
    letters = set(str(sample.reference)) & set(LETTERS)
    return letters <= set(LETTERS[: len(sample.choices)])


def _normalize(messages: Iterable[Message]) -> str:
    """Join the messages' text, image names and calls, without differences of case or spacing."""
    texts = []
    for message in messages:
        texts += [message["content"], *message.get("images", ())]
        if "tool_calls" in message:
            texts += map(call_text, message["tool_calls"])
    return " ".join(" ".join(texts).casefold().split())
