"""Counting what a model did in an episode."""

import re
from collections import Counter
from collections.abc import Sequence

from airflow_compass.records import Reply
from airflow_compass.records.scores import EpisodeCounts

_CRASH = re.compile(r"Error: (?:Attribute|Type|Key|Index|ZeroDivision|Operational|Programming)Error\b")


def model_steps(reply: Reply) -> list[Reply]:
    """Return the replies that the model gave in an episode. A stored reply may only stand for its end or failure."""
    return [step for step in reply.turns if step.error is None and not _is_placeholder(step)]


def count_episode(reply: Reply) -> EpisodeCounts | None:
    """Return the counts of a sample that was played in an environment, and None for any other."""
    if reply.episode is None:
        return None
    steps = model_steps(reply)
    results = [message for message in reply.episode.messages if message["role"] == "tool"]
    errors = [result for result in results if result.get("is_error")]
    return EpisodeCounts(
        ending=reply.episode.ending,
        steps=len(steps),
        tool_calls=sum(len(step.tool_calls) for step in steps),
        tool_errors=len(errors),
        crashes=Counter(error.get("name", "") for error in errors if _CRASH.match(error["content"])),
        working_tools=sorted({result.get("name", "") for result in results if not result.get("is_error")}),
        prompt_tokens=_total([step.prompt_tokens for step in steps]),
        reply_tokens=_total([step.reply_tokens for step in steps]),
    )


def _is_placeholder(step: Reply) -> bool:
    return step.run is None and not step.has_content


def _total(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None
