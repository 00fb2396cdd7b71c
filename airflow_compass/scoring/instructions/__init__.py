"""Instruction following: whether a reply obeys each checkable instruction of its prompt (Zhou et al. 2023)."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial

from airflow_compass.errors import suggest
from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.scoring.instructions.checks import CHECKS
from airflow_compass.spec import Section

_NAMES, _ARGUMENTS = "instruction_id_list", "kwargs"
_METRICS = (
    Metric(name="prompt_strict"),
    Metric(name="instruction_strict", total="ratio"),
    Metric(name="prompt_loose"),
    Metric(name="instruction_loose", total="ratio"),
)


class InstructionsSettings(Section):
    overall: bool = False
    """Make the mean of the four metrics the primary one."""


class InstructionsScorer(Scorer):
    Settings = InstructionsSettings
    reads_row = True
    needs_reference = False

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self.declared_metrics = (Metric(name="overall"), *_METRICS) if self.settings.overall else _METRICS

    def objection(self, sample: Sample) -> str | None:
        names, arguments = sample.row.get(_NAMES), sample.row.get(_ARGUMENTS)
        if not (isinstance(names, list) and isinstance(arguments, list) and 0 < len(names) == len(arguments)):
            return f"the instructions scorer needs the columns {_NAMES} and {_ARGUMENTS}, as lists of one length"
        for name in names:
            if name not in CHECKS:
                return f"the instruction {name!r} is unknown. {suggest(str(name), CHECKS)} Mend it"
        try:
            for check in _checks(sample):
                inspect.signature(check).bind("")
        except (TypeError, ValueError, AttributeError) as error:
            return f"{_ARGUMENTS} does not fit the instructions ({error})"
        return None

    def right_reply(self, sample: Sample) -> None:
        return None

    def counts_without_answer(self, sample: Sample) -> dict[str, list[float]]:
        return {name: [0, len(sample.row[_NAMES])] for name in ("instruction_strict", "instruction_loose")}

    def score(self, attempt: Attempt) -> Score:
        text, checks = attempt.reply.text, list(_checks(attempt.sample))
        strict = [check(text) for check in checks]
        loose = [obeyed or any(map(check, _loosened(text))) for obeyed, check in zip(strict, checks, strict=True)]
        values: dict[str, float] = {}
        counts: dict[str, list[float]] = {}
        for kind, obeyed in (("strict", strict), ("loose", loose)):
            values |= {f"prompt_{kind}": float(all(obeyed)), f"instruction_{kind}": sum(obeyed) / len(obeyed)}
            counts[f"instruction_{kind}"] = [sum(obeyed), len(obeyed)]
        missed = [name for name, obeyed in zip(attempt.sample.row[_NAMES], strict, strict=True) if not obeyed]
        note = f"Not obeyed: {', '.join(missed)}" if missed else None
        if self.settings.overall:
            values = {"overall": sum(values.values()) / len(values), **values}
        return Score(values=values, graded=self.settings.overall, counts=counts, note=note)


def _checks(sample: Sample) -> Iterator[Callable[[str], bool]]:
    for name, arguments in zip(sample.row[_NAMES], sample.row[_ARGUMENTS], strict=True):
        yield partial(CHECKS[name], **{key: value for key, value in arguments.items() if value is not None})


def _loosened(text: str) -> list[str]:
    """The reply without its first line, its last line or both, each with and without asterisks."""
    lines = text.split("\n")
    cuts = [text, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]
    return [own for cut in cuts for own in (cut, cut.replace("*", "")) if own.strip()]
