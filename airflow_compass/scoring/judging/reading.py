"""Finding a judge's verdict. It has a fixed place, so that no word of the prose is taken for it."""

import json
import re
from collections.abc import Callable, Sequence

from airflow_compass.scoring.answers.prose import last_marked

ParseVerdict = Callable[[str], str | None]
"""Returns the verdict that a word stands for, if any."""

VERDICT_KEY = "verdict"

_LABELS = "grade|verdict|rating|score|judge?ment|decision|winner|评分|评级|结论|得分"
# Not "answer", with which prose about a multiple-choice question may well end.
_LABELLED = re.compile(
    rf"(?:(?<![a-z\"'“‘])(?:{_LABELS})(?: is)? ?[:：=]?|^answer ?:) ?[(\[]*(?P<token>[^\s()\[\]]+?)[)\]]*[.。!]?$", re.I
)
_ALONE = re.compile(r"[(\[]*(?P<token>[^\s()\[\]]+?)[)\]]*[.。!]?")
_TAG = re.compile(r"\[\[ ?([^\[\]\n]{1,30}?) ?\]\]")
_FENCE = re.compile(r"```(?:json)?\s*(\{.*\})\s*```", re.S)


def read_verdict(
    text: str, parse: ParseVerdict, judged_replies: Sequence[str] = (), pattern: re.Pattern[str] | None = None
) -> str | None:
    """Return the verdict in a judge's reply: by `pattern`, or else from its JSON, its last line or its [[tags]].

    What the judge may only be repeating from `judged_replies` counts for nothing.
    """
    text = text.strip()
    if pattern:
        return parse((last_marked(text, pattern) or "").strip())
    field = _json_field(text)
    if field is not None:
        return parse(field)
    return _verdict_on_last_line(text, parse, judged_replies) or _verdict_in_tags(text, parse, judged_replies)


def _json_field(text: str) -> str | None:
    fenced = _FENCE.fullmatch(text)
    try:
        data = json.loads(fenced[1] if fenced else text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(data, dict):
        return None
    return next((str(value).strip() for key, value in data.items() if re.fullmatch(_LABELS, key, re.I)), None)


def _verdict_on_last_line(text: str, parse: ParseVerdict, judged_replies: Sequence[str]) -> str | None:
    lines = [line for line in re.sub(r"[*`#]", "", text).splitlines() if line.strip()]
    if not lines:
        return None
    last_line = " ".join(lines[-1].split())
    if _ends_on_quotation(text, last_line, judged_replies):
        return None
    for match in (_ALONE.fullmatch(last_line), _LABELLED.search(last_line)):
        if match and (verdict := parse(match["token"])):
            return verdict
    return None


def _ends_on_quotation(text: str, last_line: str, judged_replies: Sequence[str]) -> bool:
    """Whether the judge ends on a marked quotation, or on the whole of a reply that is more than its last line."""
    replies = [reply.strip() for reply in judged_replies]
    return last_line.startswith(">") or any(text.endswith(reply) and len(reply) > len(last_line) for reply in replies)


def _verdict_in_tags(text: str, parse: ParseVerdict, judged_replies: Sequence[str]) -> str | None:
    """Return the verdict on which all tags agree, leaving out those that a judged reply holds too."""
    verdicts = {parse(tag[1]) for tag in _TAG.finditer(text) if not any(tag[0] in reply for reply in judged_replies)}
    verdicts.discard(None)
    return verdicts.pop() if len(verdicts) == 1 else None
