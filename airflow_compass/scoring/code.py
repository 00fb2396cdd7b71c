"""Programs: a reply's code passes if the row's tests run to their end in the sandbox."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

from pydantic import Field

from airflow_compass.errors import CompassError
from airflow_compass.records import Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.sandbox import Language, Limits, Program, require_sandbox, run_program
from airflow_compass.scoring.base import Attempt, Score, Scorer, references
from airflow_compass.scoring.programs import program_for
from airflow_compass.spec import Section

_MOST_AT_ONCE = 8


class CodeSettings(Section):
    timeout: float = Field(5, gt=0)
    """Seconds of processor time for a program with its tests."""
    memory_mb: int = Field(1024, ge=256)


class CodeScorer(Scorer):
    Settings = CodeSettings
    declared_metrics = (Metric(name="pass@1"),)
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

    def prepare(self, attempt: Attempt) -> tuple[str, Program] | Score:
        """What was read from the reply and the program that judges it, or the score if none need run."""
        return program_for(attempt.reply.text, attempt.sample.row, _tests(attempt.sample)) or Score()

    def score(self, attempt: Attempt) -> Score:
        return next(self.score_all([attempt]))

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        prepared = [self.prepare(attempt) for attempt in attempts]
        programs = list(dict.fromkeys(own[1] for own in prepared if isinstance(own, tuple)))
        try:
            for language in dict.fromkeys(program.language for program in programs):
                require_sandbox(language)
        except CompassError as error:
            outcomes: dict[Program, CompassError | str | None] = dict.fromkeys(programs, error)
        else:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
            with ThreadPoolExecutor(min(cores, _MOST_AT_ONCE)) as pool:
                outcomes = dict(zip(programs, pool.map(self._run, programs), strict=True))
        for own in prepared:
            if isinstance(own, Score):
                yield own
            elif isinstance(outcome := outcomes[own[1]], CompassError):
                yield Score(error=str(outcome))
            else:
                yield Score(own[0], {"pass@1": float(outcome is None)}, note=outcome)

    def _run(self, program: Program) -> CompassError | str | None:
        try:
            return run_program(program, Limits(seconds=self.settings.timeout, memory=self.settings.memory_mb * 2**20))
        except CompassError as error:
            return error


def _language(sample: Sample) -> Language:
    return sample.row.get("language") or "python"


def _tests(sample: Sample) -> str:
    tests = sample.row.get("test") or sample.row.get("tests") or sample.row.get("test_list") or references(sample)
    return tests if isinstance(tests, str) else "\n".join(own for own in tests if isinstance(own, str))
