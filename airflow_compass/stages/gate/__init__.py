"""Gate: decide whether the models may ship. What is unknown never passes."""

from collections.abc import Sequence
from datetime import UTC, datetime

from airflow_compass.records.decisions import INCOMPLETE_RUN, GateCheck, GateDecision, GateVerdict, Rule
from airflow_compass.report import write_report
from airflow_compass.report.rulings import Hold, ruling, rulings_of
from airflow_compass.results.listeners import RunListener
from airflow_compass.results.pairing import Side
from airflow_compass.results.reader import RunReader
from airflow_compass.stages.gate.bounds import bound_checks
from airflow_compass.stages.gate.provenance import provenance_of
from airflow_compass.stages.gate.regression import Judged, regression_checks
from airflow_compass.stages.summarize.reply_quality import review_replies
from airflow_compass.store.run_metadata import RunMetadata, scores_digest


def decide_gates(scored: RunReader, listeners: Sequence[RunListener] = ()) -> GateDecision:
    run, summary = scored.folder, scored.summary
    plan, notes = scored.plan, RunMetadata(run)
    review_replies(scored)
    findings = notes.findings(plan)

    judged = Judged()
    if summary.blocking_shards:
        judged.holds.append(Hold("incomplete", INCOMPLETE_RUN))
    judged.holds += [Hold("quality", str(finding)) for finding in findings if finding.blocks]
    for gate in plan.gates:
        if gate.has_bounds:
            judged.add(Judged(*bound_checks(gate, Side(scored, gate.model))))
    judged.add(regression_checks(scored, plan.gates))

    doubts = [check for check in judged.checks if check.verdict == "inconclusive"]
    verdict: GateVerdict = "fail" if judged.holds else "inconclusive" if doubts else "pass"
    candidates = [Side(scored, check.model) for check in judged.checks]
    sides = {side.reference: side for side in [*candidates, *judged.baselines]}
    decision = GateDecision(
        run=run.name,
        decided=datetime.now(UTC),
        scores=scores_digest(summary),
        verdict=verdict,
        checks=judged.checks,
        reasons=list(dict.fromkeys([*(hold.reason for hold in judged.holds), *(check.reason for check in doubts)])),
        rulings=rulings_of(judged.holds) or [ruling(_why_it_goes_on(doubts, gated=plan.is_gated))],
        quality_can_block=plan.quality.can_fail_the_gate,
        findings=findings,
        provenance=[provenance_of(side) for side in sides.values() or [Side(scored, name) for name in plan.models]],
    )
    notes.keep(decision)
    run.write_gate(decision)
    write_report(run, summary, decision)
    for listener in listeners:
        listener.decided(scored.with_summary(summary))
    return decision


def _why_it_goes_on(doubts: list[GateCheck], *, gated: bool) -> Rule:
    if doubts:
        return "drop_not_shown"
    return "all_passed" if gated else "no_gates"
