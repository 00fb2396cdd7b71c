"""The built-in suite for a dataset's samples."""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any, NamedTuple

from airflow_compass.digest import digest
from airflow_compass.quality.suites import Check, expect
from airflow_compass.records import LETTERS, Message, Preamble, Sample


class _Row(NamedTuple):
    length: int
    answerable: bool
    identity: str
    key: str
    """The digest of the question alone."""


class SampleScreen:
    """`own_examples` is false where examples are drawn from the dataset itself, and so are in it by design."""

    def __init__(self, samples: Iterable[Sample], *, own_examples: bool) -> None:
        self._rows: list[_Row] = []
        preambles: dict[str, Preamble] = {}
        for sample in samples:
            preamble = preambles.setdefault(sample.preamble.digest, sample.preamble)
            question = _plain(chain(sample.question, *sample.later_turns)) or " ".join(sample.choices)
            identity = digest((question, _plain(preamble.system), preamble.instruction, *_options(sample)))
            self._rows.append(_Row(len(question), _answerable(sample), identity, digest(question)))
        examples = (example for preamble in preambles.values() for example in preamble.examples if own_examples)
        self._examples = {
            digest(_plain(example[:-1] if example[-1]["role"] == "assistant" else example)) for example in examples
        }

    @property
    def clean(self) -> bool:
        rows = self._rows
        sound = all(row.length and row.answerable and row.key not in self._examples for row in rows)
        return sound and len({row.identity for row in rows}) == len(rows)

    def rows(self) -> list[dict[str, Any]]:
        return [row._asdict() for row in self._rows]

    def checks(self, blocking: Collection[str]) -> list[Check]:
        examples = sorted(self._examples)
        suite = [
            ("empty_question", "questions are empty", expect("be_between", "length", min_value=1)),
            (
                "no_such_option",
                "references are not among the options",
                expect("be_in_set", "answerable", value_set=[True]),
            ),
            ("duplicates", "questions appear more than once", expect("be_unique", "identity")),
        ]
        if examples:
            leak = expect("not_be_in_set", "key", value_set=examples)
            suite.append(("leaked_examples", "questions are also among the solved examples", leak))
        return [Check(name, problem, expectation, name in blocking) for name, problem, expectation in suite]


def sample_row(sample: Sample) -> dict[str, Any]:
    """What a user's suite sees of each sample, beside the columns of their own file."""
    return {
        "subset": sample.subset,
        "index": sample.index,
        "prompt": "\n".join(message["content"] for message in sample.question),
        "choices": sample.choices,
        "reference": sample.reference,
    }


def _options(sample: Sample) -> list[str]:
    """A bridge's sample has no choices, only the texts that are compared."""
    return [*sample.contexts, *sample.continuations] if sample.preamble.verbatim else sample.choices


def _answerable(sample: Sample) -> bool:
    """A reference names its option by letter, or several of them."""
    named = set(str(sample.reference or "")) & set(LETTERS)
    return not sample.choices or named <= set(LETTERS[: len(sample.choices)])


def _plain(messages: Iterable[Message]) -> str:
    texts = (text for message in messages for text in (message["content"], *message.get("images", ())))
    return " ".join(" ".join(texts).casefold().split())
