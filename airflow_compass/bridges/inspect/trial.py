"""Plays a few samples against stock replies, since a task does not declare whom it asks, or for what."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.bridges.inspect.environment import STEP_SECONDS, start_message
from airflow_compass.bridges.inspect.transcript import Transcript
from airflow_compass.environments.worker_process import WorkerProcess
from airflow_compass.errors import InputError
from airflow_compass.records import Reply, Sample
from airflow_compass.spec import Generation, validate

_TRIED_SAMPLES = 3
_TRIED_STEPS = 2
_MOST_REQUESTS = 50
_STOCK_REPLIES = {"model": "I cannot tell you that yet.", "user": "Please go on.", "judge": "GRADE: I"}


@dataclass
class Trial:
    """What the tried samples did."""

    asked: set[str] = field(default_factory=set)
    """Among model, user and judge."""
    offers_tools: bool = False
    values: list[dict[str, Any]] = field(default_factory=list)
    """The metrics of each sample that ended without an error."""
    errors: list[str] = field(default_factory=list)
    """Errors that the stock replies may have caused."""


def try_task(process: WorkerProcess, samples: Sequence[Sample]) -> Trial:
    """Try the first sample, the last and one between. Raises `InputError` if one of them cannot be run."""
    trial = Trial()
    positions = {step * (len(samples) - 1) // (_TRIED_SAMPLES - 1) for step in range(_TRIED_SAMPLES)}
    for number, position in enumerate(sorted(positions), 1):
        _try_sample(process, number, samples[position], trial)
    return trial


def _try_sample(process: WorkerProcess, number: int, sample: Sample, trial: Trial) -> None:
    transcript = Transcript()
    message = start_message(sample, repeat=0)
    asked: list[str] = []
    while len(asked) < _MOST_REQUESTS:
        try:
            event = process.request(message | {"episode": number}, seconds=STEP_SECONDS)
        except TimeoutError:
            raise InputError(f"sample {sample.id} took over {STEP_SECONDS} s for one step.") from None
        if "refusal" in event:
            raise InputError(event["refusal"])
        if "error" in event and not asked:
            raise InputError(f"sample {sample.id} fails before it asks the model: {event['error']}")
        if "error" in event:
            trial.errors.append(event["error"])
            break
        if "done" in event:
            trial.values.append(event["done"]["values"])
            break
        ask = event["ask"]
        asked.append(ask["who"])
        validate(Generation, ask["generation"], "the task's generation settings")
        if ask["who"] == "model":
            _require_other_user(ask["messages"])
            trial.offers_tools |= bool(ask["tools"])
        if ask["who"] == "model" and asked.count("model") > _TRIED_STEPS:
            message = {"action": "stop"}
        else:
            message = {"action": "reply", "reply": transcript.for_inspect(Reply(text=_STOCK_REPLIES[ask["who"]]))}
    trial.asked.update(asked)
    process.send({"action": "cancel", "episode": number})


def _require_other_user(messages: Sequence[dict[str, Any]]) -> None:
    if any(message["role"] == "user" and message["content"] == _STOCK_REPLIES["model"] for message in messages):
        raise InputError(
            "the task has the evaluated model play the user too. It must get that model with get_model(role='user')."
        )
