"""Loads a task of Inspect in `plan`: its samples, its metrics, and the environment that will play it."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_compass.bridges.inspect.environment import is_share
from airflow_compass.bridges.inspect.process import (
    SANDBOXES_VARIABLE,
    TaskSettings,
    declared_sandboxes,
    inspect_worker,
    request_load,
)
from airflow_compass.bridges.inspect.transcript import Transcript
from airflow_compass.bridges.inspect.trial import Trial, try_task
from airflow_compass.digest import digest
from airflow_compass.environments.base import EpisodeError
from airflow_compass.environments.worker_process import WorkerProcess
from airflow_compass.errors import InputError, UnavailableError, abridged, no_such_file, suggest
from airflow_compass.records import PlannedEnvironment, Sample
from airflow_compass.records.environments import Role
from airflow_compass.redaction import redact
from airflow_compass.spec import DatasetSpec, Generation, Section, validate
from airflow_compass.spec.base import Texts

log = logging.getLogger(__name__)

VERSION = 1
"""Raise it when the bridge changes how an episode plays or is scored."""
DEFAULT_MAX_STEPS = 200

_SUPPORTED_KEYS = {
    *("name", "from", "task_args", "limit", "first", "repeats", "k"),
    *("generation", "answer_tokens", "max_steps", "scorer", "metrics"),
}
# With one epoch, these give that epoch's score.
_PLAIN_REDUCERS = ("mean", "mode", "median", "max", "pass_at_1", "at_least_1")

SelectRows = Callable[[Iterable[object], int], Collection[int]]
"""Takes the content of each sample and their number, and returns the indexes of those to evaluate."""


class _BridgeOptions(Section):
    metrics: Texts | None = None
    roles: list[Role] = []  # noqa: RUF012
    tools: bool = False


@dataclass(frozen=True, kw_only=True)
class InspectTask:
    """A task, with the samples that were chosen of it."""

    samples: list[Sample]
    environment: PlannedEnvironment
    generation: Generation
    repeats: int
    directions: dict[str, bool | None]
    """For each reported metric, the primary one first: whether higher is better, or None if that is unknown."""
    notices: list[str]


def load_inspect_task(spec: DatasetSpec, target: str, select_rows: SelectRows) -> InspectTask:
    """Load a task and try it, without asking any model.

    Raises:
        InputError: The task does not load, or needs what the bridge or this machine lacks.
        UnavailableError: Inspect's process died, or could not reach the network.
    """
    where = f"Dataset {spec.name!r}"
    if unsupported := sorted(spec.model_dump(exclude_defaults=True).keys() - _SUPPORTED_KEYS):
        raise InputError(f"{where}: Inspect decides how it is asked, so {unsupported[0]} has no effect. Remove it.")
    if spec.scorer is not None and (not isinstance(spec.scorer, dict) or list(spec.scorer) != ["bridge"]):
        raise InputError(f"{where}: Inspect scores it. Remove scorer, or write {{bridge: {{metrics: [...]}}}}.")
    options = validate(_BridgeOptions, (spec.scorer or {}).get("bridge") or {}, f"{where}, scorer bridge")
    settings = TaskSettings(target=target, arguments=spec.task_args or {}, generation=spec.generation)
    if settings.file and not Path(settings.file).is_file():
        raise no_such_file(f"{where}: its definition", settings.file)
    log.info("%s: asking Inspect for its samples.", where)
    try:
        with closing(inspect_worker()) as worker:
            return _load(worker.process(), spec, settings, options, select_rows)
    except (InputError, UnavailableError) as error:
        raise type(error)(redact(f"{where}: {error}")) from None
    except EpisodeError as error:
        raise (UnavailableError if error.retryable else InputError)(f"{where}: {error}") from None


def _load(
    process: WorkerProcess, spec: DatasetSpec, settings: TaskSettings, options: _BridgeOptions, select_rows: SelectRows
) -> InspectTask:
    task = _checked(request_load(process, settings))
    if "known_tasks" in task:
        advice = suggest(settings.target, task["known_tasks"]) if task["known_tasks"] else "Install its package there."
        raise InputError(f"Inspect's environment has no task {settings.target!r}. {advice}")
    listed = _checked(process.request({"action": "samples"}))["samples"]
    indexes = sorted(select_rows((sample["key"] for sample in listed), len(listed)))
    sandboxes = _needed_sandboxes([listed[index] for index in indexes])
    samples = [_sample(index, listed[index]) for index in indexes]
    trial = try_task(process, samples)
    directions, left_out = _choose_metrics(task, trial, options.metrics)

    notices = _reducer_notices(task, spec)
    if left_out and not options.metrics:
        notices.append(f"these metrics are left out: {abridged(left_out)}.")
    if task["has_time_limit"]:
        notices.append("its time limit does not apply, since it would count the wait for the model.")
    if "judge" in trial.asked:
        notices.append("the spec's judge grades it, whichever model the task names.")
    if trial.errors:
        notices.append(redact(f"with a stock reply in place of the model's, it raised {trial.errors[0][:300]}"))

    found = {"version": task["version"], "metrics": list(directions), "max_samples": task["max_samples"]}
    # The name of a file's task counts, but not where the file lies.
    task_name = settings.target.removeprefix(settings.file or "")
    asked = {*trial.asked, *options.roles}
    environment = PlannedEnvironment(
        kind="inspect",
        settings=settings.model_copy(update=found | {"sandboxes": sandboxes}).model_dump(mode="json"),
        version=digest(VERSION, task["version"], task_name, settings.arguments, list(directions)),
        max_steps=spec.max_steps or DEFAULT_MAX_STEPS,
        needs_user="user" in asked,
        needs_judge="judge" in asked,
        offers_tools=trial.offers_tools or options.tools,
    )
    return InspectTask(
        samples=samples,
        environment=environment,
        generation=validate(Generation, task["generation"], "the task's generation settings"),
        repeats=spec.repeats if spec.repeats > 1 else task["epochs"],
        directions=directions,
        notices=[f"Dataset {spec.name!r}: {notice}" for notice in notices],
    )


def _checked(response: dict[str, Any]) -> dict[str, Any]:
    if "refusal" in response:
        raise InputError(response["refusal"])
    if "error" in response:
        raise (UnavailableError if response["network"] else InputError)(f"the task does not load: {response['error']}")
    return response


def _sample(index: int, listed: dict[str, Any]) -> Sample:
    if "refusal" in listed:
        raise InputError(f"sample {listed['id']}: {listed['refusal']}")
    return Sample(
        index=index,
        id=listed["id"],
        question=Transcript().from_inspect(listed["messages"]),
        reference=listed["target"] or None,
        row={"key": listed["key"]},
    )


def _needed_sandboxes(listed: Sequence[dict[str, Any]]) -> list[str]:
    sandboxes = sorted({sample["sandbox"] for sample in listed} - {None})
    for sandbox in sandboxes:
        if sandbox in declared_sandboxes():
            continue
        count = sum(sample["sandbox"] == sandbox for sample in listed)
        if sandbox == "local":
            advice = f"It runs the model's commands with your rights. To allow that, set {SANDBOXES_VARIABLE}=local."
        else:
            advice = f"If it is there wherever plan and infer run, set {SANDBOXES_VARIABLE}={sandbox}."
        if count < len(listed):
            advice += " Or leave those samples out with task_args, such as AgentDojo's {with_sandbox_tasks: 'no'}."
        raise InputError(f"{count} of its {len(listed)} samples need Inspect's sandbox {sandbox!r}. {advice}")
    return sandboxes


def _choose_metrics(
    task: dict[str, Any], trial: Trial, requested: list[str] | None
) -> tuple[dict[str, bool | None], list[str]]:
    """Return the metrics to report with their directions, and those that cannot be reported."""
    tried = [(metric, value) for values in trial.values for metric, value in values.items()]
    no_shares = [metric for metric, value in tried if value is not None and not is_share(value)]
    means = dict.fromkeys([*(metric for metric, _ in tried), *task["metrics"]])
    available = [metric for metric in means if metric not in no_shares]
    left_out = list(dict.fromkeys([*task["left_out"], *no_shares]))
    metrics = requested or available
    if metrics and set(metrics) <= set(available):
        return {metric: task["metrics"].get(metric) for metric in metrics}, left_out
    refused = abridged(metric for metric in requested or left_out if metric not in available) or "any metric"
    message = f"the bridge cannot report {refused}. It needs Inspect's accuracy or mean, of scores from 0 to 1."
    if available:
        message += f" Choose among {abridged(available)}, with scorer: {{bridge: {{metrics: [...]}}}}."
    raise InputError(message)


def _reducer_notices(task: dict[str, Any], spec: DatasetSpec) -> list[str]:
    """Raise if the task totals a sample's epochs otherwise than by their mean, unless the user has set `repeats`."""
    reducers = task["reducers"]
    is_single = task["epochs"] == spec.repeats == 1
    if not reducers or "mean" in reducers or (is_single and reducers[0] in _PLAIN_REDUCERS):
        return []
    difference = f"Inspect reduces its epochs by {abridged(reducers)}, and we report their mean, pass@k and pass^k."
    if spec.repeats == 1:
        raise InputError(f"{difference} To accept that, set the dataset's repeats to 2 or more.")
    return [difference]
