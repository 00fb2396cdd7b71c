"""Phrases that the terminal, the pages and the messages share."""

from collections.abc import Iterable

from airflow_compass.errors import abridged
from airflow_compass.records.decisions import Comparison, GateCheck, GateDecision, Ruling

_SMALLEST_P = 0.0001


def subject(model: str, dataset: str, subset: str | None) -> str:
    return f"{model} on {'/'.join(filter(None, (dataset, subset)))}"


def change(comparison: Comparison) -> str:
    return f"{comparison.difference:+.2f} ({span(comparison)})"


def span(comparison: Comparison) -> str:
    return f"{comparison.corrected_low:+.2f} to {comparison.corrected_high:+.2f}"


def p_number(p_value: float) -> str:
    return f"<{_SMALLEST_P}" if p_value < _SMALLEST_P else f"{p_value:.3g}"


def p_text(p_value: float) -> str:
    return f"p < {_SMALLEST_P}" if p_value < _SMALLEST_P else f"p = {p_number(p_value)}"


def other_reasons(decision: GateDecision) -> list[str]:
    """Why it is not a pass, beyond what its checks say."""
    told = {check.reason for check in decision.checks}
    return [reason for reason in decision.reasons if reason not in told]


def clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def headline(decision: GateDecision) -> str:
    return headline_of(decision.verdict, decision.outcome, gated=decision.gated)


def headline_of(verdict: str, outcome: str, *, gated: bool | None) -> str:
    return f"{'no gates' if verdict == 'pass' and not gated else verdict} ({outcome})"


def setting_lines(checks: Iterable[GateCheck]) -> list[str]:
    """Each difference in settings once, with the datasets that it concerns."""
    datasets: dict[tuple[str, str], list[str]] = {}
    for check in checks:
        for difference in check.differences:
            datasets.setdefault((check.model, difference), []).append(check.dataset)
    return [
        f"{model} on {abridged(dict.fromkeys(names), 3)}: {difference}."
        for (model, difference), names in datasets.items()
    ]


def ruling_lines(rulings: Iterable[Ruling]) -> list[str]:
    return [line for found in rulings for line in (f"Rule {found.rule}: {found.text}", f"Next: {found.next_step}")]


def verdict_text(decision: GateDecision) -> str:
    return "\n".join([f"Gate: {headline(decision)}", *ruling_lines(decision.rulings)])


def decision_text(decision: GateDecision) -> str:
    lines = [f"Gate: {headline(decision)}"]
    lines += [f"  {check.verdict}  {check.reason}" for check in decision.checks]
    lines += [f"  fail  {reason}" for reason in other_reasons(decision)]
    lines += [f"  note  {line}" for line in setting_lines(decision.checks)]
    return "\n".join([*lines, *ruling_lines(decision.rulings)])
