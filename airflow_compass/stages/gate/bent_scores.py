"""Scores that the set-up bent in a way that could flatter the candidate, and the settings behind that."""

from collections.abc import Iterator
from typing import Any

from airflow_compass.fields import as_text
from airflow_compass.quality.replies import FLAWS, allowed_flaws, is_empty
from airflow_compass.report.wording import clipped
from airflow_compass.results.pairing import Side
from airflow_compass.spec.gates import ReplyShares

_LONGEST_VALUE = 80


def flawed_replies(side: Side, role: str, dataset: str, subset: str | None, shares: ReplyShares) -> Iterator[str]:
    """A clause for cut-off replies and one for empty ones, if they are over their share."""
    row = side.row(dataset, subset)
    if row is None:
        return
    replies = row.samples * row.repeats - row.failed
    counts = {"cut_off": row.cut_off, "empty": 0}
    # An empty reply is unanswered, except in a conversation. That spares most scores a reading of their replies.
    if row.unanswered > allowed_flaws(shares.empty, replies) or side.run.plan.datasets[dataset].scorer.turns > 1:
        for reply, verdict in side.replies(dataset):
            if verdict.status != "failed" and subset in (None, verdict.name.subset):
                counts["empty"] += any(map(is_empty, reply.turns))
    for flaw, count in counts.items():
        share = getattr(shares, flaw)
        if count > allowed_flaws(share, replies):
            yield f"on {dataset}, {count} of the {role}'s {replies} {FLAWS[flaw]} (the limit is {100 * share:g}%)"


def lost_examples(side: Side, role: str, other: Side | None, dataset: str, subset: str | None) -> Iterator[str]:
    """A clause if some of its prompts lost examples that `other` kept, or without one, any at all."""
    row = side.row(dataset, subset)
    if row is None or not row.shortened:
        return
    theirs = {verdict.name[:3]: verdict.dropped_examples for verdict in other.verdicts(dataset)} if other else {}
    count = sum(
        verdict.dropped_examples > theirs.get(verdict.name[:3], 0)
        for verdict in side.verdicts(dataset)
        if subset in (None, verdict.name.subset)
    )
    if count:
        kept = " that the other model kept" if other else ""
        yield f"on {dataset}, {count} of the {role}'s prompts lost examples{kept}"


def setting_differences(baseline: Side, candidate: Side, dataset: str) -> list[str]:
    theirs, ours = _settings(baseline, dataset), _settings(candidate, dataset)
    return [
        f"{name} is {_shown(theirs.get(name))} for the baseline and {_shown(ours.get(name))} for the candidate"
        for name in theirs | ours
        if theirs.get(name) != ours.get(name)
    ]


def _settings(side: Side, dataset: str) -> dict[str, Any]:
    """All but the weights that decides a model's replies to one protocol."""
    plan = side.run.plan
    model, decoding = plan.models[side.model], side.decodings[dataset]
    return {
        "backend": model.spec.backend,
        "chat": model.spec.chat,
        "add": model.ingredients.get("add"),
        "window": model.window,
        **decoding.model_dump(exclude={"stop", "subset_max_tokens", "min_tokens"}),
        "stop": sorted(decoding.stop) or None,
        "max_tokens by subset": decoding.subset_max_tokens or None,
        "seed": plan.seed if decoding.temperature else None,
        "repeats": plan.datasets[dataset].repeats,
        **model.ingredients.get("options", {}),
    }


def _shown(value: Any) -> str:
    return "unset" if value is None else clipped(as_text(value), _LONGEST_VALUE)
