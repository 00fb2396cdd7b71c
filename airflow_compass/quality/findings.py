"""Turning what a suite found into findings that name their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from airflow_compass.quality.validation import Suite, SuiteRows, validate
from airflow_compass.records.decisions import Finding
from airflow_compass.spec.gates import SuiteSpec
from airflow_compass.store import Location

_MOST_ROWS_NAMED = 200
_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class CheckedTable:
    """What a suite checks: the samples of one dataset, or one model's replies to them."""

    dataset: str
    model: str | None
    size: int
    row_name: Callable[[int], str]
    """Names the row at a position, so that the user can find it."""

    def built_in_finding(self, check: str, flaw: str, positions: Sequence[int], *, blocks: bool) -> Finding:
        """Return the finding of a built-in check. `flaw` completes a sentence such as "3 of 10 ..."."""
        return self._finding(check, f"{len(positions)} of {self.size} {flaw}", positions, blocks=blocks)

    def user_suite_findings(
        self, spec: SuiteSpec, suite: Suite, rows: SuiteRows, cache_root: Location, *, may_block: bool
    ) -> list[Finding]:
        """Run a user's suite, and return a finding for each expectation that is not met."""
        findings = []
        for unmet in validate(spec.path, suite, rows, cache_root):
            expectation = suite["expectations"][unmet.expectation]
            title = expectation.get("description") or expectation["type"]
            arguments = ", ".join(f"{key}={value!r}" for key, value in expectation["kwargs"].items())
            problem = f"{title} ({arguments[:_LONGEST_QUOTE]}) is not met"
            if unmet.rows:
                problem += f" by {len(unmet.rows)} of {self.size} rows"
            if unmet.observed:
                problem += f"; observed {unmet.observed[:_LONGEST_QUOTE]}"
            blocks = may_block and spec.blocks and unmet.critical
            findings.append(self._finding(PurePosixPath(spec.path).name, problem, unmet.rows, blocks=blocks))
        return findings

    def _finding(self, check: str, problem: str, positions: Sequence[int], *, blocks: bool) -> Finding:
        return Finding(
            check=check,
            dataset=self.dataset,
            model=self.model,
            problem=problem,
            count=len(positions),
            rows=[self.row_name(position) for position in positions[:_MOST_ROWS_NAMED]],
            blocks=blocks,
        )
