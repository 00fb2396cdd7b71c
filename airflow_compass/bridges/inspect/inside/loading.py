"""Makes a task, checks that the bridge can run it, and describes its samples."""

import datetime
import hashlib
import inspect
import json
import re
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from inspect_ai import Task
from inspect_ai._eval.loader import load_tasks
from inspect_ai._eval.task.util import sample_messages
from inspect_ai._util import registry
from inspect_ai._util.entrypoints import ensure_entry_points
from inspect_ai._util.registry import registry_find, registry_info, registry_lookup
from inspect_ai.dataset import Sample
from inspect_ai.hooks import _startup
from pydantic_core import to_jsonable_python

from .refusal import RefusalError
from .repeatable import is_library
from .shapes import our_messages

_UNSUPPORTED_OPTIONS = ("sample_source", "cost_limit", "early_stopping", "checkpoint", "sentinel")
# These stamp each new email and file with the time, which the model then reads. No score depends on it.
_MODULES_WITH_CLOCKS = (
    "inspect_evals.agentdojo.tools.email_client",
    "inspect_evals.agentdojo.tools.cloud_drive_client",
)


class UnknownTaskError(Exception):
    def __init__(self, known: list[str]) -> None:
        self.known = known


def skip_unnamed_plugins() -> None:
    """Load an installed package only if the task names it. That halves the start, and keeps trackers' hooks out."""

    def load_named(package: str | None = None) -> None:
        if package:
            ensure_entry_points(package)

    registry.ensure_entry_points = _startup.ensure_entry_points = load_named


def load_task(target: str, arguments: dict[str, Any], *, is_file: bool) -> Task:
    """Make the task `package/name`, `file.py` or `file.py@name`. Each of its samples has an id."""
    if not is_file and registry_lookup("task", target) is None:
        raise UnknownTaskError([registry_info(task).name for task in registry_find(lambda info: info.type == "task")])
    # Hugging Face's datasets take the seed of a shuffle from here.
    np.random.seed(0)
    tasks = load_tasks([target], arguments)
    if len(tasks) != 1:
        names = ", ".join(task.name for task in tasks) or "none"
        raise RefusalError(f"name one task of the file, as in {Path(target).name}@TASK. It has {names}.")
    task = tasks[0]
    _require_known_arguments(task, arguments)
    if not task.scorer:
        raise RefusalError("the task has no scorer.")
    for option in _UNSUPPORTED_OPTIONS:
        if getattr(task, option) is not None:
            raise RefusalError(f"the task has a {option}, which the bridge does not support.")
    for position, sample in enumerate(task.dataset, 1):
        if sample.id is None:
            sample.id = position
    if task.sandbox or any(sample.sandbox for sample in task.dataset):
        # Any package may provide that kind of sandbox.
        ensure_entry_points()
    _stop_clocks()
    return task


def task_version(task: Task) -> dict[str, Any]:
    """Return what decides how the task plays and scores: the versions of packages, and the digest of its code."""
    function = inspect.unwrap(registry_lookup("task", task.registry_name))
    task_file = Path(function.__code__.co_filename)
    packages = {"inspect-ai": version("inspect-ai")}
    if "inspect_evals" in sys.modules and not is_library(str(task_file)):
        packages["inspect-evals"] = version("inspect-evals")
    if is_library(str(task_file)):
        for name in packages_distributions().get(function.__module__.partition(".")[0], ()):
            packages[name] = version(name)
    files = {task_file}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        is_ours = name.partition(".")[0] == __package__
        if isinstance(file, str) and Path(file).is_absolute() and not is_library(file) and not is_ours:
            files.add(Path(file))
    code = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file())
    return {"packages": packages, "task": task.version, "code": _digest(code)}


def sample_key(sample: Sample) -> str:
    """Return the digest of a sample's content, without its id and the ids of its messages."""
    messages = [message.model_dump(exclude={"id"}) for message in sample_messages(sample)]
    fields = [messages, sample.choices, sample.target, sample.metadata, sample.setup, sorted(sample.files or ())]
    return _digest(to_jsonable_python(_without_message_ids(fields), bytes_mode="base64", fallback=_describe))


def describe_sample(sample: Sample, task: Task) -> dict[str, Any]:
    sandbox = task.sandbox or sample.sandbox
    description = {"id": str(sample.id), "key": sample_key(sample), "sandbox": sandbox.type if sandbox else None}
    try:
        return description | {"messages": our_messages(sample_messages(sample)), "target": sample.target}
    except RefusalError as refusal:
        return description | {"refusal": str(refusal)}


def _require_known_arguments(task: Task, arguments: dict[str, Any]) -> None:
    """Inspect only warns of an argument that the task lacks."""
    parameters = inspect.signature(registry_lookup("task", task.registry_name)).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in arguments:
        if name not in parameters:
            raise RefusalError(
                f"task_args: the task has no argument {name!r}. It has {', '.join(parameters) or 'none'}."
            )


def _stop_clocks() -> None:
    class StoppedClock(datetime.datetime):
        @classmethod
        def now(cls, tz: Any = None) -> Any:
            return datetime.datetime(2025, 1, 1, tzinfo=tz)

    for name in _MODULES_WITH_CLOCKS:
        if name in sys.modules:
            vars(sys.modules[name])["datetime"] = SimpleNamespace(**vars(datetime) | {"datetime": StoppedClock})


def _without_message_ids(value: Any) -> Any:
    """Inspect gives each message a random id, and some tasks keep messages in a sample's metadata."""
    if isinstance(value, dict):
        return {str(key): _without_message_ids(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_message_ids(item) for item in value]
    if type(value).__name__.startswith("ChatMessage"):
        return value.model_dump(exclude={"id"})
    return value


def _describe(value: Any) -> Any:
    """Describe an object that has no JSON form, without its address in memory."""
    return value.tolist() if hasattr(value, "tolist") else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
