"""Finding the model that a regression gate compares its candidate with."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from airflow_compass.errors import InputError, suggest
from airflow_compass.records.decisions import GateCheck
from airflow_compass.results.pairing import NotComparableError, Side
from airflow_compass.results.reader import RunReader
from airflow_compass.spec.gates import Baseline
from airflow_compass.spec.schema import DEFAULT_NAME
from airflow_compass.store import Location, RunFolder, WorkDir
from airflow_compass.store.run_metadata import RunMetadata


@dataclass(frozen=True)
class Release:
    """An earlier run in which a model had gates and was not held."""

    run: RunFolder
    checks: list[GateCheck]
    """That model's."""

    @property
    def has_only_bounds(self) -> bool:
        return all(check.max_drop is None for check in self.checks)

    def repeats(self, earlier: "Release") -> bool:
        """Whether it only evaluated the earlier release's model again."""
        comparisons = [check.comparison for check in self.checks if check.comparison]
        against_it = [comparison for comparison in comparisons if comparison.baseline.run == earlier.run.name]
        return bool(against_it) and all(comparison.same_model for comparison in against_it)


@dataclass(frozen=True)
class Found:
    side: Side
    earlier: list[tuple[RunFolder, int]] = field(default_factory=list)
    """Under `last_passed`, the releases before it, oldest first. Each comes with the number of those since."""


def find_baseline(baseline: Baseline, candidate: Side) -> Found:
    model = baseline.model or candidate.model
    if baseline.in_this_run:
        return Found(Side(candidate.run, model))
    if baseline.run:
        try:
            return Found(pinned(baseline.run, model, candidate.run.folder))
        except InputError as error:
            raise NotComparableError(str(error).rstrip(".")) from None
    folder, name = candidate.run.folder, candidate.run.plan.name
    history = _releases(folder, name, model)
    last = newer = next(history, None)
    if last is None or newer is None:
        where = "of this DAG and task group" if name == DEFAULT_NAME and _owner(folder) else f"of {name!r}"
        raise NotComparableError(
            f"no earlier run {where} has passed a gate on {model}, so there is no baseline. "
            "Set the first one with a run whose gate has min_score or another baseline"
        )
    earlier, since = [], 0
    # A run with only bounds starts the count anew.
    while not newer.has_only_bounds and (release := next(history, None)):
        if not newer.repeats(release):
            since += 1
        earlier.append((release.run, since))
        newer = release
    return Found(Side(RunReader(last.run), model), earlier[::-1])


def pinned(run: str, model: str, beside: RunFolder) -> Side:
    """A model of the run that has this name in the work dir of `beside`, or this path or URL."""
    folder = RunFolder(Location.of(run)) if "/" in run else WorkDir(str(beside.location.parent)).named(run)
    if folder.location.url == beside.location.url:
        raise InputError(f"Run {folder.name} is the run being made, so it cannot also be the pinned baseline.")
    if not folder.has_summary():
        raise InputError(f"There is no finished run at {folder.location}. Give a run's name, folder or URL.")
    return model_of(RunReader(folder), model)


def model_of(run: RunReader, model: str) -> Side:
    if model not in run.plan.models:
        raise InputError(f"Run {run.folder.name} has no model {model!r}. {suggest(model, run.plan.models)}")
    return Side(run, model)


def _releases(before: RunFolder, name: str, model: str) -> Iterator[Release]:
    """Newest first. A spec without a name of its own has only the runs of its own DAG and task group."""
    owner = _owner(before)
    for run in WorkDir(str(before.location.parent)).runs():
        if run.name >= before.name or (name == DEFAULT_NAME and _owner(run) != owner):
            continue
        notes = RunMetadata(run)
        for decision in notes.decisions(most=1):
            checks = [check for check in decision.checks if check.model == model]
            # The decision rules out most runs, whose plan and summary then need no reading.
            if checks and not decision.held and notes.stands(decision) and run.plan_header()[0].name == name:
                yield Release(run, checks)


def _owner(run: RunFolder) -> tuple[str, str] | None:
    """The DAG and the plan task, whose id holds its group's. None for a run from the command line."""
    origin = RunMetadata(run).origin()
    return (origin.dag_id, origin.task_id) if origin else None
