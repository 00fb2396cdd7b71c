"""Showing how a run ended."""

import contextlib
import sys

from airflow_compass.cli import GATE_FAILED, INCOMPLETE
from airflow_compass.errors import IncompleteError
from airflow_compass.report import score_table
from airflow_compass.report.spending import usage_table
from airflow_compass.report.wording import decision_text
from airflow_compass.stages.summarize import require_complete
from airflow_compass.store import RunFolder


def show(run: RunFolder) -> int:
    """Print the run's outcome, and return the exit status that stands for it. Undecided is never 0."""
    summary, decision = run.summary(), run.gate()
    parts = [score_table(summary)]
    if any(usage.mean_seconds is not None for usage in summary.usage):
        parts.append(usage_table(summary.usage))
    if decision and (decision.gated or decision.held):
        parts.append(decision_text(decision))
    # A reader that has had enough, such as head, changes no verdict.
    with contextlib.suppress(BrokenPipeError):
        print(*parts, f"Results: {run.location}", sep="\n\n", flush=True)
    try:
        require_complete(summary)
    except IncompleteError as error:
        print(f"{error}\nTo repeat only what is missing: compass run CONFIG --reuse {run.name}", file=sys.stderr)
        return INCOMPLETE
    if decision is None and run.plan_header()[0].is_gated:
        print(
            f"Run {run.name} is undecided, so the model is held: it stopped before its gate.\n"
            f"To decide it: compass run --mode viz --work-dir {run.location.parent} --reuse {run.name}",
            file=sys.stderr,
        )
        return INCOMPLETE
    return GATE_FAILED if decision and decision.held else 0
