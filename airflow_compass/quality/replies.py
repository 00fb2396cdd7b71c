"""The built-in checks of a model's replies."""

from collections.abc import Sequence
from typing import Any

from airflow_compass.quality.validation import FlawedRows, expect_values_to, validate_built_in
from airflow_compass.records import Reply, Verdict
from airflow_compass.spec.datasets import Reader
from airflow_compass.spec.gates import ReplyShares
from airflow_compass.store import Location

ReplyFlaws = dict[str, bool]
"""For each built-in check, whether one reply has that flaw."""

_DESCRIPTIONS = {
    "empty": "replies are empty",
    "cut_off": "replies are cut off at max_tokens",
    "unanswered": "replies hold no answer",
    "unclear": "replies are unclear",
    "looping": "replies end in a loop",
}
_TAIL_LENGTH = 40
_SHORTEST_LOOP = 160
_FEWEST_REPETITIONS = 4


def flaws_of(reply: Reply, verdict: Verdict) -> ReplyFlaws:
    return {
        "empty": is_empty(reply),
        "cut_off": reply.cut_off,
        "unanswered": verdict.status == "unanswered",
        "unclear": verdict.unclear,
        "looping": ends_in_a_loop(reply.text if reply.text else reply.reasoning or ""),
    }


def is_empty(reply: Reply) -> bool:
    return not reply.options and not reply.tool_calls and not reply.text.strip()


def ends_in_a_loop(text: str) -> bool:
    """Whether the text ends with one passage over and over, wherever in the passage it stops."""
    text = text.rstrip()
    if len(text) < _SHORTEST_LOOP:
        return False
    # Each earlier occurrence of the text's tail suggests a period. They are tried from the shortest on.
    tail = text[-_TAIL_LENGTH:]
    occurrence = text.rfind(tail, 0, len(text) - 1)
    while occurrence >= 0:
        period = len(text) - _TAIL_LENGTH - occurrence
        loop_length = max(_FEWEST_REPETITIONS * period, _SHORTEST_LOOP)
        if loop_length > len(text):
            return False
        ending = text[-loop_length:]
        if ending[:-period] == ending[period:]:
            return True
        occurrence = text.rfind(tail, 0, occurrence + _TAIL_LENGTH - 1)
    return False


def find_flawed_replies(flaws: Sequence[ReplyFlaws], shares: ReplyShares, cache_root: Location) -> FlawedRows:
    """Return the flawed replies for each flaw that is more common than its share allows."""
    allowed = {check: allowed_flaws(getattr(shares, check), len(flaws)) for check in _DESCRIPTIONS}
    if all(sum(reply[check] for reply in flaws) <= allowed[check] for check in _DESCRIPTIONS):
        return {}
    expectations = {}
    for check in _DESCRIPTIONS:
        # Half a reply of slack, so that rounding cannot fail a share that is exactly at its limit.
        clean_share = max(1 - (allowed[check] + 0.5) / len(flaws), 0.0)
        expectations[check] = expect_values_to("be_in_set", check, value_set=[False], mostly=clean_share)
    return validate_built_in(expectations, flaws, cache_root)


def allowed_flaws(share: float, replies: int) -> int:
    """Return how many of the replies may have a flaw before they exceed `share`."""
    # The nudge keeps 0.29 * 100, which is 28.999…, at 29.
    return int(share * replies + 1e-9)


def describe_flaw(check: str, shares: ReplyShares) -> str:
    """Return the words that follow the count in a finding, such as "replies are empty (the limit is 5%)"."""
    return f"{_DESCRIPTIONS[check]} (the limit is {100 * getattr(shares, check):g}%)"


def unclear_advice(reader: Reader) -> str:
    """Return the fix for the unclear replies of a dataset that has this reader, as a clause."""
    if reader == "judge":
        return "choose another judge, or have the prompt ask for a final answer in a fixed form"
    return "set reader: judge on the dataset to have a judge read them"


def reply_row(reply: Reply, verdict: Verdict) -> dict[str, Any]:
    """Return what a user's suite sees of a reply."""
    return {
        "subset": verdict.name.subset,
        "index": verdict.name.position,
        "repeat": verdict.name.repeat,
        "response": reply.text,
        "reasoning": reply.reasoning,
        "called_tools": [call["name"] for call in reply.tool_calls],
        "extracted": verdict.extracted,
        "status": verdict.status,
        "score": next(iter(verdict.scores.values()), 0.0),
        "reply_tokens": reply.reply_tokens,
        "refused": reply.refused,
        **flaws_of(reply, verdict),
    }
