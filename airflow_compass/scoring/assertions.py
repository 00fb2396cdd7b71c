"""promptfoo's assertions about a reply's text, such as "icontains: paris". A reply is right if all of them hold."""

import csv
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from airflow_compass.fields import as_text
from airflow_compass.records import Sample
from airflow_compass.scoring.base import Attempt, Score, Scorer, references

_ASSERTION = re.compile(r"(?P<not>not-)?(?P<check>[a-z][a-z0-9-]*)(?:\([0-9.]+\))?(?::(?P<value>.*))?", re.S)
# promptfoo's other checks. A name with a hyphen is taken for one too, since each of its releases adds some.
_OTHER_CHECKS = (
    *("javascript", "fn", "eval", "python", "ruby", "webhook", "file", "grade", "factuality", "classifier", "pi"),
    *("similar", "levenshtein", "bleu", "gleu", "meteor", "perplexity", "cost", "latency", "moderation"),
    *("guardrails", "trajectory"),
)
_CHECKS_WITHOUT_A_VALUE = ("is-", "contains-", "answer-relevance", "context-", "conversation-relevance")


class _Assertion(NamedTuple):
    check: str
    value: str
    negated: bool


def _equals(reply: str, value: str) -> bool:
    if value.startswith(("{", "[")) and _is_json(value) and _is_json(reply):
        return bool(json.loads(reply) == json.loads(value))
    return reply == value


def _is_json(text: str) -> bool:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return False
    return True


def _items(value: str) -> list[str]:
    """Split at commas. An item that holds one is quoted."""
    lines = csv.reader(value.splitlines(keepends=True), skipinitialspace=True)
    return [item.strip() for line in lines for item in line if item.strip()]


_CHECKS: dict[str, Callable[[str, str], bool]] = {
    "equals": _equals,
    "contains": lambda reply, value: value in reply,
    "icontains": lambda reply, value: value.lower() in reply.lower(),
    "contains-any": lambda reply, value: any(item in reply for item in _items(value)),
    "contains-all": lambda reply, value: all(item in reply for item in _items(value)),
    "icontains-any": lambda reply, value: any(item in reply.lower() for item in _items(value.lower())),
    "icontains-all": lambda reply, value: all(item in reply.lower() for item in _items(value.lower())),
    "starts-with": str.startswith,
    # promptfoo's patterns are JavaScript's, in which \d and \w know only ASCII.
    "regex": lambda reply, value: bool(re.search(value, reply, re.ASCII)),
    "is-json": lambda reply, _: _is_json(reply),
}


class AssertionsScorer(Scorer):
    """Checks the whole reply against each of the row's assertions."""

    def objection(self, sample: Sample) -> str | None:
        for text in map(as_text, references(sample)):
            if problem := _problem(_parse(text)):
                return f"the assertion {text!r:.80} {problem}"
        return None

    def right_reply(self, sample: Sample) -> None:
        return None

    def score(self, attempt: Attempt) -> Score:
        reply = attempt.reply.text.strip()
        for text in map(as_text, references(attempt.sample)):
            check, value, negated = _parse(text)
            if _CHECKS[check](reply, value) == negated:
                return Score(values={"accuracy": 0.0}, note=f"It fails the assertion {text!r}.")
        return Score(values={"accuracy": 1.0})


def names_a_check(text: str, *, supported: bool = False) -> bool:
    """Tell whether a text starts with the name of a check, or only of a supported one. Any other means "equals"."""
    match = _ASSERTION.fullmatch(text.strip())
    if not match:
        return False
    check = match["check"]
    if match["value"] is None:
        return check == "is-json" if supported else check.startswith(_CHECKS_WITHOUT_A_VALUE)
    return check in _CHECKS or (not supported and (check in _OTHER_CHECKS or "-" in check))


def write_assertion(check: str, value: Any) -> str:
    """Return an assertion of promptfoo's JSON files as its tables write it."""
    if isinstance(value, list) and check.endswith(("-any", "-all")):
        quoted_items = ['"' + as_text(item).replace('"', '""') + '"' for item in value]
        return f"{check}: {', '.join(quoted_items)}"
    return f"{check}: {as_text(value)}".strip()


def _parse(text: str) -> _Assertion:
    match = _ASSERTION.fullmatch(text.strip())
    if not match or not names_a_check(text):
        return _Assertion("equals", text.strip(), negated=False)
    return _Assertion(match["check"], (match["value"] or "").strip(), negated=bool(match["not"]))


def _problem(assertion: _Assertion) -> str | None:
    check, value, _ = assertion
    if check not in _CHECKS:
        return f"is not supported. Use one of {', '.join(_CHECKS)}, or put such rows in a file for scorer: judge"
    if check == "is-json":
        return "has a schema, which is not supported. Write is-json alone" if value else None
    if not value or (check.endswith(("-any", "-all")) and not _items(value)):
        return "has no value. Write it after the colon"
    if value.startswith("file://"):
        return "names a file, which is not read. Write the value in its place"
    if check == "regex":
        try:
            re.compile(value, re.ASCII)
        except (re.error, ValueError) as error:
            return f"is no regular expression of Python's ({error}). Mend it"
    return None
