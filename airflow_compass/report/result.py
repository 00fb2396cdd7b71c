"""How a run ended, as the tasks that follow, the Asset and the notifiers all get it."""

from collections.abc import Sequence
from typing import Any

from airflow_compass.records import Summary
from airflow_compass.records.decisions import GateDecision, Ruling

_MOST_REASONS = 20


def outcome_of(decision: GateDecision) -> dict[str, Any]:
    return decision.in_brief() | {"reasons": shortened(decision.reasons, _MOST_REASONS)}


def undecided_outcome(ruling: Ruling, reasons: Sequence[str], *, gated: bool | None) -> dict[str, Any]:
    """The same keys for a run that has not reached a decision. `gated` is None where it has not even scores."""
    return {
        "verdict": "incomplete",
        "outcome": "held",
        "gated": gated,
        "reasons": shortened(reasons, _MOST_REASONS),
        "rulings": [ruling.model_dump()],
    }


def totals(summary: Summary) -> dict[str, dict[str, float | None]]:
    """The primary scores, by model and dataset."""
    scores: dict[str, dict[str, float | None]] = {}
    for row in summary.rows:
        if row.primary and row.subset is None:
            scores.setdefault(row.model, {})[row.dataset] = row.score
    return scores


def shortened(lines: Sequence[str], most: int) -> list[str]:
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"and {len(lines) - most} more"]
