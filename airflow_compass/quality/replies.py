"""The built-in suite for a model's replies."""

from collections.abc import Collection, Sequence
from typing import Any

from airflow_compass.quality.suites import Check, expect
from airflow_compass.records import Reply, Verdict
from airflow_compass.spec.gates import ReplyShares

FLAWS = {
    "empty": "replies are empty",
    "cut_off": "replies are cut off at max_tokens",
    "unanswered": "replies hold no answer",
    "looping": "replies end in a loop",
}
_TAIL = 40
_SHORTEST_LOOP = 160
_FEWEST_ROUNDS = 4


def is_empty(reply: Reply) -> bool:
    return not (reply.options or reply.text.strip())


def allowed_flaws(share: float, replies: int) -> int:
    # The nudge keeps 0.29 * 100, which is 28.999…, at 29.
    return int(share * replies + 1e-9)


def flaws_of(reply: Reply, verdict: Verdict) -> dict[str, bool]:
    return {
        "empty": is_empty(reply),
        "cut_off": reply.cut_off,
        "unanswered": verdict.status == "unanswered",
        "looping": ends_in_a_loop(reply.text or reply.reasoning or ""),
    }


def ends_in_a_loop(text: str) -> bool:
    """Whether the text ends with one stretch over and over, wherever in a round it stops."""
    text = text.rstrip()
    earlier = text.rfind(text[-_TAIL:], 0, len(text) - 1) if len(text) >= _SHORTEST_LOOP else -1
    while earlier >= 0:
        period = len(text) - _TAIL - earlier
        length = max(_FEWEST_ROUNDS * period, _SHORTEST_LOOP)
        if length > len(text):
            return False
        if text[-length:-period] == text[period - length :]:
            return True
        earlier = text.rfind(text[-_TAIL:], 0, earlier + _TAIL - 1)
    return False


def reply_checks(flaws: Sequence[dict[str, bool]], shares: ReplyShares, blocking: Collection[str]) -> list[Check]:
    """The suite, or nothing where no share is above its limit."""
    # Half a reply of slack, so that rounding cannot fail a share that is exactly at its limit.
    allowed = {name: allowed_flaws(getattr(shares, name), len(flaws)) + 0.5 for name in FLAWS}
    if all(sum(row[name] for row in flaws) < allowed[name] for name in FLAWS):
        return []
    return [
        Check(
            name,
            f"{problem} (the limit is {100 * getattr(shares, name):g}%)",
            expect("be_in_set", name, value_set=[False], mostly=max(1 - allowed[name] / len(flaws), 0.0)),
            name in blocking,
        )
        for name, problem in FLAWS.items()
    ]


def reply_row(reply: Reply, verdict: Verdict) -> dict[str, Any]:
    """What a user's suite sees of each reply."""
    return {
        "subset": verdict.name.subset,
        "index": verdict.name.position,
        "repeat": verdict.name.repeat,
        "response": reply.text,
        "reasoning": reply.reasoning,
        "extracted": verdict.extracted,
        "status": verdict.status,
        "score": next(iter(verdict.scores.values()), 0.0),
        "reply_tokens": reply.reply_tokens,
        "refused": reply.refused,
        **flaws_of(reply, verdict),
    }
