"""Gate: decide whether the models may ship. What is unknown never passes."""

from collections.abc import Sequence
from datetime import UTC, datetime

from airflow_compass.records.decisions import INCOMPLETE_RUN, Finding, GateDecision, GateVerdict, Provenance
from airflow_compass.report import write_html_report
from airflow_compass.report.gate_rules import Hold, explain_holds, explain_rule
from airflow_compass.results.listeners import RunListener
from airflow_compass.results.pairing import Side
from airflow_compass.results.reader import RunReader
from airflow_compass.stages.gate.bounds import check_bounds
from airflow_compass.stages.gate.check_results import CheckResults
from airflow_compass.stages.gate.provenance import provenance_of
from airflow_compass.stages.gate.regression import check_regressions
from airflow_compass.stages.summarize.reply_quality import review_replies
from airflow_compass.store.run_metadata import RunMetadata, scores_digest


def decide_gates(run: RunReader, listeners: Sequence[RunListener] = ()) -> GateDecision:
    """Check a summarized run against its gates, store the decision and the report, and tell the listeners."""
    metadata = RunMetadata(run.folder)
    # Summarize has normally done this, but it may have died between the summary and the review.
    review_replies(run, metadata)
    findings = metadata.findings(run.plan)

    results = CheckResults()
    if run.summary.blocking_shards:
        results.holds.append(Hold("incomplete", INCOMPLETE_RUN))
    results.holds += [Hold("quality", str(finding)) for finding in findings if finding.blocks]
    results.extend(check_bounds(run))
    results.extend(check_regressions(run))
    decision = _decide(run, results, findings)

    metadata.archive_decision(decision)
    run.folder.write_gate(decision)
    write_html_report(run, decision)
    # A new snapshot, which sees the decision.
    decided_run = run.with_summary(run.summary)
    for listener in listeners:
        listener.decided(decided_run)
    return decision


def _decide(run: RunReader, results: CheckResults, findings: list[Finding]) -> GateDecision:
    inconclusive_checks = [check for check in results.checks if check.verdict == "inconclusive"]
    verdict: GateVerdict
    if results.holds:
        verdict, rulings = "fail", explain_holds(results.holds)
    elif inconclusive_checks:
        verdict, rulings = "inconclusive", [explain_rule("drop_not_shown")]
    else:
        verdict, rulings = "pass", [explain_rule("all_passed" if run.plan.is_gated else "no_gates")]
    reasons = [hold.reason for hold in results.holds] + [check.reason for check in inconclusive_checks]
    return GateDecision(
        run=run.folder.name,
        decided=datetime.now(UTC),
        scores=scores_digest(run.summary),
        verdict=verdict,
        checks=results.checks,
        reasons=list(dict.fromkeys(reasons)),
        rulings=rulings,
        quality_can_block=run.plan.quality.can_fail_the_gate,
        findings=findings,
        provenance=_provenance(run, results),
    )


def _provenance(run: RunReader, results: CheckResults) -> list[Provenance]:
    """Describe each candidate and baseline once. A run without checks describes all of its models."""
    candidates = [check.model for check in results.checks] if results.checks else list(run.plan.models)
    sides = [Side(run, model) for model in candidates] + results.baselines
    distinct_sides = {side.reference: side for side in sides}
    return [provenance_of(side) for side in distinct_sides.values()]
