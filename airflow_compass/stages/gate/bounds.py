"""The checks of min_score and max_score."""

from collections.abc import Iterator, Mapping

from airflow_compass.records.decisions import GateCheck, GateVerdict
from airflow_compass.report.rulings import Hold
from airflow_compass.report.wording import subject
from airflow_compass.results.pairing import Side
from airflow_compass.spec import GateSpec
from airflow_compass.stages.gate.bent_scores import flawed_replies, lost_examples

# 57 of 100 must meet a bound of 57, however the sum was rounded.
_ROUNDING = 1e-9


def bound_checks(gate: GateSpec, side: Side) -> tuple[list[GateCheck], list[Hold]]:
    """A check for each of the gate's datasets, and what holds the model."""
    checks, holds = [], []
    for name in [gate.dataset] if gate.dataset else side.decodings:
        weights = side.run.plan.members(name)
        rows = [side.row(dataset, gate.subset, gate.metric) for dataset in weights]
        metric = "mean" if name not in side.run.plan.datasets else rows[0].metric if rows[0] else gate.metric
        score, lowest, highest = (
            _weighted([getattr(row, figure, None) for row in rows], weights)
            for figure in ("score", "if_failed_wrong", "if_failed_right")
        )
        where = subject(gate.model, name, gate.subset)
        verdict: GateVerdict = "fail"
        if None in rows:
            reason = f"{where}: there is no metric {gate.metric!r}."
            holds.append(Hold("not_comparable", reason))
        elif score is None or lowest is None or highest is None:
            reason = f"{where}: the score is incomplete."
            holds.append(Hold("incomplete", reason))
        elif missed := _missed(gate, *sorted((lowest, highest))):
            failed = sum(row.failed for row in rows if row)
            counted = f", with the {failed} failed samples counted against it" if failed else ""
            reason = f"{where}: {metric} {missed}{counted}."
            holds.append(Hold("bound", reason))
        elif bends := [bend for dataset in weights for bend in _bends(gate, side, dataset)]:
            verdict = "inconclusive"
            reason = f"{where}: {metric} {score:.6g} proves nothing, since {'; '.join(bends)}."
            holds.append(Hold("bent_score", reason))
        else:
            verdict, reason = "pass", f"{where}: {metric} {score:.6g} is {_bounds_in_words(gate)}."
        checks.append(
            GateCheck(
                model=gate.model,
                dataset=name,
                subset=gate.subset,
                metric=metric,
                score=score,
                min_score=gate.min_score,
                max_score=gate.max_score,
                verdict=verdict,
                blocks=verdict != "pass",
                reason=reason,
            )
        )
    return checks, holds


def _weighted(figures: list[float | None], weights: Mapping[str, float]) -> float | None:
    terms = [weight * figure for weight, figure in zip(weights.values(), figures, strict=True) if figure is not None]
    return sum(terms) / sum(weights.values()) if len(terms) == len(weights) else None


def _missed(gate: GateSpec, lowest: float, highest: float) -> str | None:
    # Negated, so that a score which is not a number fails.
    if gate.min_score is not None and not lowest >= gate.min_score - _ROUNDING:
        return f"{lowest:.6g} is below {gate.min_score:g}"
    if gate.max_score is not None and not highest <= gate.max_score + _ROUNDING:
        return f"{highest:.6g} is above {gate.max_score:g}"
    return None


def _bends(gate: GateSpec, side: Side, dataset: str) -> Iterator[str]:
    planned, shares = side.run.plan.datasets[dataset], side.run.plan.quality.max_share
    # A model that says nothing earns 0, which is the best score where lower is better. A user's scorer may measure
    # anything, but a ceiling is set on what should be low.
    if side.direction(dataset, gate.metric) is False or (gate.max_score is not None and planned.scorer.is_users):
        yield from flawed_replies(side, "candidate", dataset, gate.subset, shares)
        yield from lost_examples(side, "candidate", None, dataset, gate.subset)
    # A win rate is earned against another model's replies.
    if planned.baseline:
        rival = Side(side.run, planned.baseline)
        yield from flawed_replies(rival, "baseline", dataset, gate.subset, shares)
        yield from lost_examples(rival, "baseline", side, dataset, gate.subset)


def _bounds_in_words(gate: GateSpec) -> str:
    bounds = {"at least": gate.min_score, "at most": gate.max_score}
    return " and ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)
