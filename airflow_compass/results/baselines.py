"""Finding the model that a regression gate compares its candidate with."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from airflow_compass.errors import InputError, suggest
from airflow_compass.records.decisions import GateDecision
from airflow_compass.results.pairing import NotComparableError, Side
from airflow_compass.results.reader import RunReader
from airflow_compass.spec.gates import Baseline
from airflow_compass.spec.schema import DEFAULT_NAME
from airflow_compass.store import Location, RunFolder, WorkDir
from airflow_compass.store.run_folder import DRAFT_PREFIX
from airflow_compass.store.run_metadata import RunMetadata, scores_digest

_MOST_OPEN_RUNS = 32
"""A long history of releases must not fill the memory. Runs beyond this many are read again when they are needed."""


class EarlierRelease(NamedTuple):
    """A release from which drift can be measured."""

    folder: RunFolder
    releases_since: int
    """The number of releases after it, up to and including the baseline."""


@dataclass(frozen=True)
class BaselineHistory:
    """A gate's baseline and, under `last_passed`, the releases before it."""

    baseline: Side
    earlier_releases: list[EarlierRelease] = field(default_factory=list)
    """Oldest first."""


@dataclass(frozen=True)
class _Release:
    """An earlier run in which a model had gates and was not held."""

    folder: RunFolder
    has_only_bounds: bool
    same_model_as: frozenset[str]
    """The names of the runs whose model this one only evaluated again."""

    @classmethod
    def of(cls, model: str, folder: RunFolder, decision: GateDecision) -> "_Release":
        checks = [check for check in decision.checks if check.model == model]
        comparisons = [check.comparison for check in checks if check.comparison]
        compared_runs = {comparison.baseline.run for comparison in comparisons}
        differing_runs = {comparison.baseline.run for comparison in comparisons if not comparison.same_model}
        return cls(
            folder=folder,
            has_only_bounds=all(check.max_drop is None for check in checks),
            same_model_as=frozenset(compared_runs - differing_runs),
        )


class BaselineFinder:
    """Finds the baselines of one run's gates. Another run's files are read once, however many gates refer to it."""

    def __init__(self, run: RunReader) -> None:
        self._run = run
        self._open_run = lru_cache(_MOST_OPEN_RUNS)(_open_finished_run)
        self._releases_in = cache(self._read_releases)

    def find(self, baseline: Baseline, candidate_model: str) -> BaselineHistory:
        """Return what a gate's `baseline` stands for, or raise `NotComparableError` if there is no such thing."""
        model = baseline.model or candidate_model
        if baseline.in_this_run:
            return BaselineHistory(Side(self._run, model))
        if not baseline.run:
            return self._last_passed(model)
        try:
            folder = _pinned_folder(baseline.run, self._run.folder)
            return BaselineHistory(model_of(self._open_run(folder.location.url), model))
        except InputError as error:
            raise NotComparableError(str(error).rstrip(".")) from None

    def side_in(self, folder: RunFolder, model: str) -> Side:
        """Return a model's results in one of the earlier releases."""
        return Side(self._open_run(folder.location.url), model)

    def _last_passed(self, model: str) -> BaselineHistory:
        releases = self._releases_of(model)
        latest = next(releases, None)
        if latest is None:
            is_unnamed_dag = self._run.plan.name == DEFAULT_NAME and self._own_task
            scope = "this DAG and task group" if is_unnamed_dag else repr(self._run.plan.name)
            raise NotComparableError(
                f"no earlier run of {scope} has passed a gate on {model}, so there is no baseline. "
                "Set the first one with a run whose gate has min_score or another baseline"
            )
        baseline = self.side_in(latest.folder, model)
        earlier_releases = []
        releases_since = 0
        newer = latest
        # A run with only bounds starts the count anew.
        while not newer.has_only_bounds:
            older = next(releases, None)
            if older is None:
                break
            if older.folder.name not in newer.same_model_as:
                releases_since += 1
            earlier_releases.append(EarlierRelease(older.folder, releases_since))
            newer = older
        return BaselineHistory(baseline, earlier_releases[::-1])

    def _releases_of(self, model: str) -> Iterator[_Release]:
        """Yield the model's releases, newest first."""
        for folder in self._earlier_runs:
            if release := self._releases_in(folder).get(model):
                yield release

    def _read_releases(self, folder: RunFolder) -> dict[str, _Release]:
        """Return the releases that an earlier run made, for the models whose history a gate asks for."""
        name = self._run.plan.name
        # A spec without a name of its own shares baselines only within its DAG and task group.
        if name == DEFAULT_NAME and _plan_task(folder) != self._own_task:
            return {}
        # The decision rules out most runs, whose plan and summary then need no reading.
        decision = RunMetadata(folder).latest_decision()
        if decision is None or decision.held:
            return {}
        models = self._models_with_history & {check.model for check in decision.checks}
        if not models or not folder.has_summary():
            return {}
        run = self._open_run(folder.location.url)
        # A run that was planned again since may hold other weights than those that were decided on.
        if scores_digest(run.summary) != decision.scores or run.plan.name != name:
            return {}
        return {model: _Release.of(model, folder, decision) for model in models}

    @cached_property
    def _earlier_runs(self) -> list[RunFolder]:
        """The runs of the work dir that began before this one, newest first."""
        folder = self._run.folder
        is_draft = folder.name.startswith(DRAFT_PREFIX)
        return [run for run in WorkDir(str(folder.location.parent)).runs() if is_draft or run.name < folder.name]

    @cached_property
    def _models_with_history(self) -> set[str]:
        gates = self._run.plan.gates
        return {gate.baseline.model or gate.model for gate in gates if gate.baseline and gate.baseline.last_passed}

    @cached_property
    def _own_task(self) -> tuple[str, str] | None:
        return _plan_task(self._run.folder)


def pinned(run: str, model: str, beside: RunFolder) -> Side:
    """Return a model's results in a pinned run, which is given by its path, its URL or its name in `beside`'s work dir.

    Raises `InputError` if there is no such finished run, or it has no such model.
    """
    return model_of(RunReader(_pinned_folder(run, beside)), model)


def model_of(run: RunReader, model: str) -> Side:
    """Return a model's results in a run, or raise `InputError` if the run has no such model."""
    if model not in run.plan.models:
        raise InputError(f"Run {run.folder.name} has no model {model!r}. {suggest(model, run.plan.models)}")
    return Side(run, model)


def _pinned_folder(run: str, beside: RunFolder) -> RunFolder:
    folder = RunFolder(Location.of(run)) if "/" in run else WorkDir(str(beside.location.parent)).run_named(run)
    if folder.location.url == beside.location.url:
        raise InputError(f"Run {folder.name} is the run being made, so it cannot also be the pinned baseline.")
    if not folder.has_summary():
        raise InputError(f"There is no finished run at {folder.location}. Give a run's name, folder or URL.")
    return folder


def _open_finished_run(url: str) -> RunReader:
    folder = RunFolder(Location.of(url))
    return RunReader(folder).with_summary(folder.summary())


def _plan_task(folder: RunFolder) -> tuple[str, str] | None:
    """Return the ids of the DAG and the task that planned a run, or None for a run from the command line.

    A task's id includes that of its task group.
    """
    origin = RunMetadata(folder).origin()
    return (origin.dag_id, origin.task_id) if origin else None
