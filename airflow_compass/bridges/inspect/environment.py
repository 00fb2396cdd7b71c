"""Plays the samples of an Inspect task: Inspect runs the solver and the scorers, and we answer what they ask."""

import itertools
import threading
from typing import Any

from airflow_compass.bridges.inspect.process import (
    SANDBOXES_VARIABLE,
    TaskSettings,
    declared_sandboxes,
    inspect_worker,
    request_load,
)
from airflow_compass.bridges.inspect.transcript import Transcript
from airflow_compass.environments.base import Environment, EpisodeError, Exchange, WindowError
from airflow_compass.environments.worker_process import Worker, WorkerProcess
from airflow_compass.errors import InputError
from airflow_compass.records import EpisodeResult, Message, PlannedEnvironment, Reply, Sample
from airflow_compass.records.requests import Ending
from airflow_compass.redaction import redact
from airflow_compass.spec import Generation, validate

STEP_SECONDS = 600
"""How long Inspect may take between a reply and the episode's next request."""

_MAX_OPEN_EPISODES = 128
_PING_SECONDS = 30
_ROUNDING_ERROR = 1e-9
_NOTE_CHARACTERS = 500


class InspectEnvironment(Environment):
    """All episodes share one process of Inspect. If it dies, those under way fail, and the next starts another."""

    def __init__(self, planned: PlannedEnvironment) -> None:
        super().__init__(planned)
        self._settings = TaskSettings(**planned.settings)
        self.max_open = self._settings.max_samples or _MAX_OPEN_EPISODES
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._loaded: WorkerProcess | None = None
        self._load_failure: EpisodeError | None = None

    async def play(self, sample: Sample, exchange: Exchange) -> EpisodeResult:
        process = await exchange.call(self._process)
        number = next(self._numbers)
        episode = _Episode(self.planned, self._settings, exchange)
        message = start_message(sample, exchange.name.repeat)
        try:
            while True:
                event = await exchange.call(_next_event, process, message | {"episode": number})
                if "done" in event:
                    return episode.result(event["done"])
                message = await episode.answer(event["ask"])
        finally:
            process.send({"action": "cancel", "episode": number})

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _process(self) -> WorkerProcess:
        """Return a process that has loaded the task. If it does not load, the other episodes do not try again."""
        with self._lock:
            if self._load_failure is None and not (self._loaded and self._loaded.is_running):
                try:
                    self._loaded = self._load()
                except InputError as error:
                    self._load_failure = EpisodeError(str(error))
                except EpisodeError as error:
                    self._load_failure = error
            if self._load_failure:
                raise EpisodeError(str(self._load_failure))
            assert self._loaded
            return self._loaded

    def _load(self) -> WorkerProcess:
        for sandbox in self._settings.sandboxes:
            if sandbox not in declared_sandboxes():
                raise EpisodeError(f"The task needs the sandbox {sandbox}, which {SANDBOXES_VARIABLE} lacks here.")
        self._worker = self._worker or inspect_worker()
        process = self._worker.process()
        response = _checked(request_load(process, self._settings))
        if response.get("version") != self._settings.version:
            raise EpisodeError(
                f"The task {self._settings.target} is not here as plan found it: {self._settings.version}. Here it is "
                f"{response.get('version', 'unknown')}. Install the same everywhere, or plan again."
            )
        return process


def start_message(sample: Sample, repeat: int) -> dict[str, Any]:
    return {"action": "start", "key": sample.row["key"], "sample_id": sample.id, "repeat": repeat}


def is_share(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1 + _ROUNDING_ERROR


class _Episode:
    """Answers the requests of one episode, and keeps what has happened."""

    def __init__(self, planned: PlannedEnvironment, settings: TaskSettings, exchange: Exchange) -> None:
        self._planned, self._settings, self._exchange = planned, settings, exchange
        self._transcript = Transcript()
        self._steps = 0
        self._ending: Ending = "finished"
        self._unheard_user_text: str | None = None

    async def answer(self, ask: dict[str, Any]) -> dict[str, Any]:
        """Return the message for Inspect: a reply, or the order to stop."""
        who, messages = ask["who"], self._transcript.from_inspect(ask["messages"])
        try:
            generation = validate(Generation, ask["generation"], "The task's generation settings")
        except InputError as error:
            raise EpisodeError(str(error), retryable=False) from None
        if who == "model":
            reply = await self._ask_model(messages, ask, generation.overridden_by(self._settings.generation))
        elif who in self._planned.roles:
            ask_other = self._exchange.ask_user if who == "user" else self._exchange.ask_judge
            reply = await ask_other(messages, ask["tools"], tool_choice=ask["tool_choice"], generation=generation)
            if who == "user":
                self._unheard_user_text = reply.text
        else:
            raise EpisodeError(
                f"The task asks a {who} for this sample, but did not for those that plan tried. Give the spec a {who}, "
                f"and the dataset scorer: {{bridge: {{roles: [{who}]}}}}.",
                retryable=False,
            )
        return {"action": "reply", "reply": self._transcript.for_inspect(reply)} if reply else {"action": "stop"}

    def result(self, done: dict[str, Any]) -> EpisodeResult:
        scores = {metric: _share(metric, done) for metric in self._settings.metrics}
        primary = next(iter(scores.values()))
        is_complete = self._transcript.add_ending(self._transcript.from_inspect(done["messages"]))
        messages = list(self._transcript.messages)
        if not is_complete and self._unheard_user_text:
            messages.append(Message(role="user", content=self._unheard_user_text))
        has_note = primary < 1 and done["explanation"]
        return EpisodeResult(
            messages=messages,
            ending="max_steps" if done["reached_limit"] and self._ending == "finished" else self._ending,
            scores=scores,
            graded=primary not in (0, 1),
            note=done["explanation"][:_NOTE_CHARACTERS] if has_note else None,
        )

    async def _ask_model(self, messages: list[Message], ask: dict[str, Any], generation: Generation) -> Reply | None:
        """Return the model's reply, or None if the episode must end."""
        self._transcript.add_history(messages)
        self._unheard_user_text = None
        if self._steps >= self._planned.max_steps:
            self._ending = "max_steps"
            return None
        if ask["tools"] and not self._planned.offers_tools:
            raise EpisodeError(
                "The task offers tools for this sample, but did not for those that plan tried. "
                "Give the dataset scorer: {bridge: {tools: true}}.",
                retryable=False,
            )
        try:
            reply = await self._exchange.ask_model(
                messages, ask["tools"], tool_choice=ask["tool_choice"], generation=generation
            )
        except WindowError:
            # The solver hears of it once, since some shorten the history and go on.
            has_heard, self._ending = self._ending == "window", "window"
            return None if has_heard else Reply(too_long=True)
        self._steps += 1
        self._ending = "finished"
        self._transcript.add_history([*messages, reply.as_message()])
        return reply


def _next_event(process: WorkerProcess, message: dict[str, Any]) -> dict[str, Any]:
    try:
        return _checked(process.request(message, seconds=STEP_SECONDS))
    except TimeoutError:
        pass
    try:
        process.request({"action": "cancel", "episode": message["episode"]}, seconds=_PING_SECONDS)
    except TimeoutError:
        # A tool that blocks without awaiting stalls all episodes.
        process.kill()
    raise EpisodeError(f"Inspect took over {STEP_SECONDS} s for one step. A tool or a scorer of the task may hang.")


def _checked(event: dict[str, Any]) -> dict[str, Any]:
    if "refusal" in event:
        raise EpisodeError(redact(f"Inspect: {event['refusal']}"), retryable=False)
    if "error" in event:
        raise EpisodeError(redact(f"Inspect: {event['error']}"))
    return event


def _share(metric: str, done: dict[str, Any]) -> float:
    value = done["values"].get(metric)
    if is_share(value):
        return min(float(value), 1.0)
    if value is None:
        problem = f"Inspect left this sample without a score for {metric}. {done['explanation'] or ''}"
    else:
        problem = f"Inspect's {metric} is {value!r} for this sample, which is no share from 0 to 1."
    raise EpisodeError(problem[:_NOTE_CHARACTERS].strip(), retryable=False)
