"""Runs one task in one endless run of Inspect, which is handed each sample when our side starts its episode."""

import asyncio
import contextvars
import functools
import logging
import os
import random
import sys
import traceback
from collections import defaultdict, deque
from typing import Any

from inspect_ai import SampleSource, Task, enqueue_sample, eval_async, task_with
from inspect_ai._util import logger
from inspect_ai._util.registry import registry_log_name
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample, _transcript
from inspect_ai.log._samples import sample_active
from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelOutput
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolChoice, ToolInfo
from inspect_ai.util import LimitExceededError

from . import shapes
from .loading import UnknownTaskError, describe_sample, load_task, sample_key, skip_unnamed_plugins, task_version
from .metrics import TaskMetrics
from .provider import UNLIMITED, is_scoring, take_over_models, who_answers
from .refusal import RefusalError
from .repeatable import seed_task_code

Event = dict[str, Any]

_TIME_LIMITS = ("time", "working")
_COUNT_LIMITS = ("message", "token", "turn", "custom")


class _Episode:
    """One play of one sample. Its solver may ask several things at once, and our side answers them in turn."""

    def __init__(self, seed: str, repeat: int) -> None:
        self.repeat = repeat
        self.stream = random.Random(seed)
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        self.awaited_replies: deque[asyncio.Future[Event]] = deque()
        self.active: Any = None
        """Inspect's handle on the sample, once it has started."""
        self.is_abandoned = False

    def abandon(self) -> None:
        """End the sample unscored. An exception alone would not do, since solvers catch those and go on."""
        self.is_abandoned = True
        if self.active and not self.active.solve_has_ended:
            self.active.interrupt("cancel")
        while self.awaited_replies:
            if not (reply := self.awaited_replies.popleft()).done():
                reply.set_exception(RuntimeError("The episode was abandoned."))


class Session(SampleSource):  # type: ignore[misc]
    """The actions that this package's docstring lists, and the source of samples that Inspect calls back."""

    def __init__(self) -> None:
        self._episodes: dict[int, _Episode] = {}
        """Those that our side may still speak of, by number."""
        self._running: dict[int, _Episode] = {}
        """Those that Inspect has not ended. It knows their numbers as epochs, since it plays a sample once in each."""
        self._load_stream: random.Random | None = None
        self._run: asyncio.Task[None] | None = None
        self._run_context: asyncio.Future[contextvars.Context] = asyncio.Future()
        self._enqueued = asyncio.Event()

    async def load(self, target: str, arguments: dict[str, Any], is_file: bool) -> Event:
        # With a handler in place, Inspect opens no trace file.
        logger._logHandler["handler"] = logging.NullHandler()
        # For its log, Inspect would compare the sample's store, such as tau2's database, around each call of a tool.
        _transcript.store_events_suspended = lambda: True
        skip_unnamed_plugins()
        self._model: Model = take_over_models(self._generate)
        self._load_stream = random.Random(0)
        seed_task_code(None if is_file else target.partition("/")[0], self._current_stream)
        try:
            task = self._task = load_task(target, arguments, is_file=is_file)
        except UnknownTaskError as error:
            return {"known_tasks": error.known}
        finally:
            self._load_stream = None
        self._metrics = TaskMetrics(task)
        self._samples: dict[str, list[Sample]] = defaultdict(list)
        for sample in task.dataset:
            self._samples[sample_key(sample)].append(sample)
        return {
            "version": task_version(task),
            "generation": shapes.our_generation(task.config),
            "epochs": task.epochs or 1,
            "reducers": [registry_log_name(reducer) for reducer in task.epochs_reducer or ()],
            "has_time_limit": bool(task.time_limit or task.working_limit),
            "max_samples": task.max_samples if isinstance(task.max_samples, int) else None,
            "metrics": self._metrics.directions(),
            "left_out": self._metrics.left_out,
        }

    async def samples(self) -> Event:
        return {"samples": [describe_sample(sample, self._task) for sample in self._task.dataset]}

    async def start(self, episode: int, key: str, sample_id: str, repeat: int) -> Event:
        equal_samples = self._samples.get(key)
        if not equal_samples:
            raise RefusalError("the task's data has changed since plan, or differs each time that it is loaded.")
        position = next((at for at, sample in enumerate(equal_samples) if str(sample.id) == sample_id), 0)
        started = _Episode(f"{key} {position} {repeat}", repeat)
        self._episodes[episode] = self._running[episode] = started
        self._run = self._run or asyncio.create_task(self._run_inspect())
        (await self._run_context).run(enqueue_sample, equal_samples[position], epoch=episode)
        self._enqueued.set()
        return await started.events.get()

    async def reply(self, episode: int, reply: Event) -> Event:
        playing = self._episodes[episode]
        # The solver may have stopped waiting.
        if playing.awaited_replies and not (awaited := playing.awaited_replies.popleft()).done():
            awaited.set_result(reply)
        return await playing.events.get()

    async def stop(self, episode: int) -> Event:
        playing = self._episodes[episode]
        if not playing.active.solve_has_ended:
            playing.active.limit_exceeded(LimitExceededError("custom", value=1, limit=1))
        if playing.awaited_replies:
            playing.awaited_replies.popleft()
        return await playing.events.get()

    async def cancel(self, episode: int) -> Event:
        """Forget an episode, and abandon it if it is still running."""
        if playing := self._episodes.pop(episode, None):
            playing.abandon()
        return {}

    async def close(self) -> None:
        """Abandon all episodes, and wait until Inspect has removed their sandboxes."""
        for episode in self._running.values():
            episode.abandon()
        while self._running:
            await asyncio.sleep(0.01)

    async def next_samples(self) -> list[Sample]:
        """Inspect calls this whenever it is idle."""
        if not self._run_context.done():
            self._run_context.set_result(contextvars.copy_context())
        await self._enqueued.wait()
        self._enqueued.clear()
        return []

    async def sample_complete(self, sample: EvalSample) -> None:
        episode = self._running.pop(sample_active().epoch)
        try:
            event = self._outcome(sample)
        except Exception as error:
            event = _failure(error)
        episode.events.put_nowait(event)

    def _outcome(self, sample: EvalSample) -> Event:
        if sample.error:
            return {"error": sample.error.message}
        if any(event.event == "sample_limit" and event.type in _TIME_LIMITS for event in sample.events):
            return {"error": "The solver reached a time limit of its own, which our queue may have used up."}
        scores = sample.scores or {}
        first_score = next(iter(scores.values()), None)
        return {
            "done": {
                "values": self._metrics.values(scores),
                "explanation": first_score.explanation if first_score else None,
                "messages": shapes.our_messages(sample.messages),
                "reached_limit": sample.limit is not None and sample.limit.type in _COUNT_LIMITS,
            }
        }

    async def _run_inspect(self) -> None:
        try:
            (log,) = await eval_async(
                self._endless_task(),
                model=self._model,
                epochs=1,
                max_samples=UNLIMITED,
                fail_on_error=False,
                score_on_error=False,
                log_dir="memory://logs",
                log_format="json",
                log_samples=False,
                log_realtime=False,
                score_display=False,
                ctl_server=False,
            )
            print("Inspect's run has ended:", log.error.message if log.error else log.status, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def _endless_task(self) -> Task:
        task = self._task
        setup = task.setup if isinstance(task.setup, list) else [task.setup] if task.setup else []
        task.scorer = [_marked_as_scoring(scorer) for scorer in task.scorer]
        # A time limit would count the wait in our queue, and could not be replayed.
        task.time_limit = task.working_limit = task.model = None
        return task_with(task, dataset=self, setup=[_begin(self._current_episode), *setup])

    def _current_episode(self) -> _Episode | None:
        active = sample_active()
        return self._running.get(active.epoch) if active else None

    def _current_stream(self) -> random.Random | None:
        episode = self._current_episode()
        return episode.stream if episode else self._load_stream

    async def _generate(
        self,
        model_name: str,
        messages: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput:
        episode = self._current_episode()
        if episode is None:
            raise RefusalError("the task asks a model outside of its samples, which the bridge does not support.")
        if episode.is_abandoned:
            raise RuntimeError("The episode was abandoned.")
        try:
            ask = {
                "who": who_answers(model_name),
                "messages": shapes.our_messages(messages),
                "tools": [shapes.our_tool(tool) for tool in tools],
                "tool_choice": shapes.our_tool_choice(tool_choice, has_tools=bool(tools)),
                "generation": shapes.our_generation(config),
            }
            reply: asyncio.Future[Event] = asyncio.Future()
            episode.awaited_replies.append(reply)
            episode.events.put_nowait({"ask": ask})
            return shapes.inspect_output(await reply, model_name)
        except Exception as error:
            episode.events.put_nowait(_failure(error))
            episode.abandon()
            raise


def _failure(error: Exception) -> Event:
    return {"refusal": str(error)} if isinstance(error, RefusalError) else {"error": repr(error)}


@solver(name="compass_begin")  # type: ignore[untyped-decorator]
def _begin(current_episode: Any) -> Solver:
    async def begin(state: TaskState, generate: Generate) -> TaskState:
        episode = current_episode()
        episode.active = sample_active()
        if episode.is_abandoned:
            state.completed = True
        # The task sees the repeat as its epoch, and not the episode's number.
        state._epoch = episode.repeat + 1
        return state

    return begin


def _marked_as_scoring(scorer: Any) -> Any:
    """Wrap a scorer, so that whichever model it asks is the judge. Agents also call scorers before they finish."""

    @functools.wraps(scorer)
    async def score(*arguments: Any, **keywords: Any) -> Any:
        token = is_scoring.set(True)
        try:
            return await scorer(*arguments, **keywords)
        finally:
            is_scoring.reset(token)

    return score
