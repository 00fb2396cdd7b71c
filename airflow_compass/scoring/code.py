"""Programs: a reply's code passes if the row's tests run to their end in the sandbox."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import get_args

from pydantic import Field

from airflow_compass.errors import CompassError
from airflow_compass.records import Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.sandbox import Language, Limits, Program, require_sandbox, run_program
from airflow_compass.scoring.answers.programs import Solution, extract_solution
from airflow_compass.scoring.base import Attempt, BatchScorer, Score, references
from airflow_compass.spec import Section

PASSED = "pass@1"

_MOST_AT_ONCE = 8


class CodeSettings(Section):
    timeout: float = Field(5, gt=0)
    """Seconds of processor time for a program with its tests."""
    memory_mb: int = Field(1024, ge=256)


class CodeScorer(BatchScorer):
    """Runs the replies' programs side by side. Equal programs run once."""

    Settings = CodeSettings
    settings: CodeSettings
    traits = ScorerTraits(needs_whole_reply=True)
    declared_metrics = (Metric(name=PASSED),)
    reads_row = True
    needs_reference = False

    def objection(self, sample: Sample) -> str | None:
        if _language(sample) not in get_args(Language):
            return f"the language {_language(sample)!r} is none of {', '.join(get_args(Language))}"
        return None if _tests(sample).strip() else "the code scorer needs tests. Put them in a column 'test'"

    def require_tools(self, samples: Sequence[Sample]) -> None:
        for language in dict.fromkeys(map(_language, samples)):
            require_sandbox(language)

    def right_reply(self, sample: Sample) -> str | None:
        return sample.row.get("canonical_solution")

    def prepare(self, attempt: Attempt) -> Solution | Score:
        """Return the solution to run, or the score if it is settled without running anything."""
        return extract_solution(attempt.reply.text, attempt.sample.row, _tests(attempt.sample)) or Score()

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        prepared = [self.prepare(attempt) for attempt in attempts]
        programs = list(dict.fromkeys(item.program for item in prepared if isinstance(item, Solution)))
        scores = self._run_all(programs)
        for item in prepared:
            if isinstance(item, Score):
                yield item
            else:
                score = scores[item.program]
                yield score if score.error is not None else replace(score, extracted=item.code)

    def _run_all(self, programs: Sequence[Program]) -> dict[Program, Score]:
        try:
            for language in dict.fromkeys(program.language for program in programs):
                require_sandbox(language)
        except CompassError as error:
            return dict.fromkeys(programs, Score(error=str(error)))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        with ThreadPoolExecutor(min(cores, _MOST_AT_ONCE)) as pool:
            return dict(zip(programs, pool.map(self._run, programs), strict=True))

    def _run(self, program: Program) -> Score:
        limits = Limits(seconds=self.settings.timeout, memory=self.settings.memory_mb * 2**20)
        try:
            problem = run_program(program, limits)
        except CompassError as error:
            return Score(error=str(error))
        return Score(values={PASSED: float(problem is None)}, note=problem)


def _language(sample: Sample) -> Language:
    return sample.row.get("language") or "python"


def _tests(sample: Sample) -> str:
    columns = (sample.row.get(name) for name in ("test", "tests", "test_list"))
    tests = next(filter(None, columns), references(sample))
    return tests if isinstance(tests, str) else "\n".join(test for test in tests if isinstance(test, str))
