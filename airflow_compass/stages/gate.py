"""Gate: decide whether the models may ship. What is unknown never passes."""

import logging
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from airflow_compass.decisions import GateCheck, GateDecision, GateVerdict
from airflow_compass.errors import InputError, abridged, suggest
from airflow_compass.records import PlannedDataset
from airflow_compass.report import write_report
from airflow_compass.report.wording import subject
from airflow_compass.spec import GateSpec, Spec
from airflow_compass.stages.baselines import pinned
from airflow_compass.stages.pairing import ScoredRun, Side
from airflow_compass.stages.provenance import provenance_of
from airflow_compass.stages.regression import regression_checks
from airflow_compass.stages.review import review_replies
from airflow_compass.stats.repeats import estimators
from airflow_compass.store import RunFolder
from airflow_compass.store.notes import RunNotes, scores_digest

log = logging.getLogger(__name__)

# 57 of 100 must meet a bound of 57, however the sum was rounded.
_ROUNDING = 1e-9


def check_gates(spec: Spec, datasets: Mapping[str, PlannedDataset], run: RunFolder) -> None:
    """Raise, while planning, if a gate matches nothing."""
    for position, gate in enumerate(spec.gates):
        model = next(model for model in spec.models if model.name == gate.model)
        names = [gate.dataset] if gate.dataset else model.datasets or list(datasets)
        if gate.dataset and gate.dataset not in datasets:
            names = list(spec.groups[gate.dataset])
        try:
            for name in names:
                _check_parts(gate, datasets[name])
            if gate.baseline and gate.baseline.run:
                baseline = pinned(gate.baseline.run, gate.baseline.model or gate.model, run)
                _warn_of_other_protocols(gate, baseline, [datasets[name] for name in names])
        except InputError as error:
            raise InputError(f"gates[{position}]: {error}") from None


def _check_parts(gate: GateSpec, dataset: PlannedDataset) -> None:
    subsets = [subset.name for subset in dataset.subsets if subset.name]
    metrics = list(dataset.metrics) or None
    if metrics and dataset.repeats > 1:
        metrics += [f"avg@{dataset.repeats}", *estimators(dataset.repeats, dataset.k)]
    for kind, wanted, known in (("subset", gate.subset, subsets), ("metric", gate.metric, metrics)):
        if wanted and known is not None and wanted not in known:
            raise InputError(f"{dataset.name!r} has no {kind} {wanted!r}. {suggest(wanted, known)}")


def _warn_of_other_protocols(gate: GateSpec, baseline: Side, datasets: list[PlannedDataset]) -> None:
    unmatched = []
    for dataset in datasets:
        own = next((part for part in dataset.subsets if gate.subset and part.name == gate.subset), dataset)
        if not (row := baseline.row(dataset.name, gate.subset)) or row.protocol != own.protocol:
            unmatched.append(dataset.name)
    if unmatched:
        log.warning("%s has no score under this protocol on %s, so that gate will fail.", baseline, abridged(unmatched))


def decide_gates(run: RunFolder) -> GateDecision:
    scored, summary = ScoredRun(run), run.summary()
    plan, notes = scored.plan, RunNotes(run)
    regressions, baselines = regression_checks(scored, plan.gates)
    checks = [check for gate in plan.gates if gate.has_bounds for check in _bounds(gate, Side(scored, gate.model))]
    checks += regressions
    review_replies(run, plan, scored.shards, summary)
    findings = notes.findings(plan)

    failures = ["The run is incomplete."] * bool(summary.blocking_shards)
    failures += [str(finding) for finding in findings if finding.blocks]
    failures += [check.reason for check in checks if check.blocks]
    doubts = [check.reason for check in checks if check.verdict == "inconclusive" and not check.blocks]
    verdict: GateVerdict = "fail" if failures else "inconclusive" if doubts else "pass"
    sides = {side.reference: side for side in [*(Side(scored, check.model) for check in checks), *baselines]}
    decision = GateDecision(
        run=run.name,
        decided=datetime.now(UTC),
        scores=scores_digest(summary),
        verdict=verdict,
        checks=checks,
        reasons=failures + doubts,
        findings=findings,
        provenance=[provenance_of(side) for side in sides.values() or [Side(scored, name) for name in plan.models]],
    )
    notes.keep(decision)
    run.write_gate(decision)
    write_report(run, summary, decision)
    return decision


def _bounds(gate: GateSpec, side: Side) -> Iterator[GateCheck]:
    plan = side.run.plan
    for name in [gate.dataset] if gate.dataset else side.decodings:
        weights = {name: 1.0} if name in plan.datasets else plan.groups[name]
        rows = [side.row(dataset, gate.subset, gate.metric) for dataset in weights]
        metric = "mean" if name not in plan.datasets else rows[0].metric if rows[0] else gate.metric
        score, lowest, highest = (
            _weighted([getattr(row, figure, None) for row in rows], weights)
            for figure in ("score", "if_failed_wrong", "if_failed_right")
        )
        if None in rows:
            passed, finding = False, f"there is no metric {gate.metric!r}"
        elif score is None or lowest is None or highest is None:
            passed, finding = False, "the score is incomplete"
        else:
            passed, finding = _judge(gate, score, *sorted((lowest, highest)))
            failed = 0 if passed else sum(row.failed for row in rows if row)
            finding = f"{metric} {finding}" + f", with the {failed} failed samples counted against it" * bool(failed)
        yield GateCheck(
            model=gate.model,
            dataset=name,
            subset=gate.subset,
            metric=metric,
            score=score,
            min_score=gate.min_score,
            max_score=gate.max_score,
            verdict="pass" if passed else "fail",
            blocks=not passed,
            reason=f"{subject(gate.model, name, gate.subset)}: {finding}.",
        )


def _weighted(figures: list[float | None], weights: Mapping[str, float]) -> float | None:
    terms = [weight * figure for weight, figure in zip(weights.values(), figures, strict=True) if figure is not None]
    return sum(terms) / sum(weights.values()) if len(terms) == len(weights) else None


def _judge(gate: GateSpec, score: float, lowest: float, highest: float) -> tuple[bool, str]:
    # Negated, so that a score which is not a number fails.
    if gate.min_score is not None and not lowest >= gate.min_score - _ROUNDING:
        return False, f"{lowest:.6g} is below {gate.min_score:g}"
    if gate.max_score is not None and not highest <= gate.max_score + _ROUNDING:
        return False, f"{highest:.6g} is above {gate.max_score:g}"
    bounds = {"at least": gate.min_score, "at most": gate.max_score}
    met = " and ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)
    return True, f"{score:.6g} is {met}"
