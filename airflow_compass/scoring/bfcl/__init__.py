"""The scorer of the Berkeley Function Calling Leaderboard. docs/bfcl.md has its rules."""

import json

from airflow_compass.records import Reply, Sample, ToolCall
from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.records.tool_shapes import public_calls
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.scoring.bfcl.arguments import shown
from airflow_compass.scoring.bfcl.calls import expected_calls, find_fault
from airflow_compass.scoring.bfcl.examples import right_arguments


class BfclScorer(Scorer):
    """Compares a reply's calls with the accepted ones, or reports the verdict on a multi-turn episode.

    A sample's `row["expects"]` is `calls` (those of its reference), `no_call`, `any_call` or `episode`.
    """

    traits = ScorerTraits(quick=True, can_be_step=False)
    reads_row = True
    reads_calls = True

    def objection(self, sample: Sample) -> str | None:
        return None if "expects" in sample.row else "the bfcl scorer is for the catalog's bfcl. Use scorer: tool_call"

    def takes(self, attempt: Attempt) -> bool:
        # To say nothing, or to refuse, is one way of making no call.
        return attempt.reply.error is None

    def right_reply(self, sample: Sample) -> str | None:
        return "None of the functions can do that." if sample.row["expects"] == "no_call" else None

    def right_calls(self, sample: Sample) -> list[ToolCall]:
        if sample.row["expects"] == "any_call":
            return [ToolCall(id="", name=sample.tools[0]["name"], arguments={})]
        if sample.row["expects"] == "calls":
            return [ToolCall(id="", name=call.name, arguments=right_arguments(call)) for call in expected_calls(sample)]
        return []

    def score(self, attempt: Attempt) -> Score:
        sample, reply = attempt.sample, attempt.reply
        expects = sample.row["expects"]
        if expects == "episode":
            if reply.episode is None:
                return Score(error="The episode has no verdict.")
            return Score(values=reply.episode.scores, note=reply.episode.note)
        if not reply.tool_calls and (reply.cut_off or (expects != "no_call" and not reply.has_content)):
            # A reply that is cut off might have gone on to a call, so it has not shown that it makes none.
            return Score()
        fault = _find_fault(sample, reply)
        calls = json.dumps(public_calls(reply.tool_calls), ensure_ascii=False)
        return Score(calls, {"accuracy": float(fault is None)}, note=fault)


def _find_fault(sample: Sample, reply: Reply) -> str | None:
    for call in reply.tool_calls:
        if "malformed" in call:
            return f"A call is malformed: {shown(call['malformed'])}."
    if sample.row["expects"] == "any_call":
        return None if reply.tool_calls else "It makes no call, although a function fits."
    return find_fault(reply.tool_calls, expected_calls(sample))
