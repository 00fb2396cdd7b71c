"""Asking a model, a judge or a simulated user: cache, deduplication, budget, rate share and watchdog."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from airflow_compass.activity import activity
from airflow_compass.backends import Backend
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.cache import ModelCache
from airflow_compass.client.limits import shard_meter
from airflow_compass.client.reasoning_room import ReasoningRoom
from airflow_compass.client.request_queue import Pacing, RequestQueue
from airflow_compass.client.served_model import ServedModel
from airflow_compass.client.shared_work import SharedWork
from airflow_compass.client.usage import UsageCount
from airflow_compass.client.watchdog import Watchdog
from airflow_compass.errors import CompassError
from airflow_compass.records import Plan, PlannedModel, Reply, Request, Shard
from airflow_compass.records.mending import storable
from airflow_compass.records.models import ReasoningHabits
from airflow_compass.redaction import describe_error
from airflow_compass.store import RunFolder
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.packs import line_of, record_of
from airflow_compass.store.prompt_recipes import compact_for_request, restore_for_request

Value = TypeVar("Value")
Label = TypeVar("Label")
Result_co = TypeVar("Result_co", covariant=True)

NOT_CACHED = Reply(error="It is not in the cache.")
_NO_REPLY = Reply(error="The backend gave no reply.")
_WITHDRAWN = Reply(error="The request was withdrawn.")


def _never(*_: object) -> bool:
    return False


class Episode(Protocol[Result_co]):
    """One sample's exchange with a model: a question, a conversation, a judge's verdict.

    It is written as if it were alone, and awaits nothing but `client.ask`, `client.call` and `client.wait`.

    Example:
        ```python
        @dataclass
        class AskTwice:
            request: Request

            async def run(self, client: ModelClient) -> Reply:
                first = await client.ask(self.request)
                doubt = Message(role="user", content="Are you sure?")
                follow_up = [*self.request.question, first.as_message(), doubt]
                return await client.ask(replace(self.request, question=follow_up))
        ```
    """

    async def run(self, client: "ModelClient") -> Result_co:
        """Carry out the exchange, and return its result."""


class ModelClient:
    """One shard's access to one model, be it the evaluated model, the judge or the simulated user.

    `run` takes many episodes forward at once, and each of them calls `ask`. A request reaches the backend only if the
    cache lacks it and no equal request has been sent. Episodes are started as the backend asks for more work, and
    replies wait on disk, so memory does not grow with the shard. Nothing is asked while the cache takes no replies.

    Args:
        run: The run that pays for new replies.
        plan: Its plan.
        shard: The shard that is worked on. A stall is recorded as its problem.
        model: The model to ask.
        cache: Where to look for replies, if not in the run's own cache.
        habits: What other shards have found out about the model's reasoning.
    """

    def __init__(
        self,
        run: RunFolder,
        plan: Plan,
        shard: Shard,
        model: PlannedModel,
        cache: ModelCache | None = None,
        habits: ReasoningHabits | None = None,
    ) -> None:
        self._run, self._plan, self._shard, self._model = run, plan, shard, model
        self.cache = cache or ModelCache(run, plan, model)
        self.room = ReasoningRoom(model, habits)
        self._usage_count = UsageCount(run, model)
        self.usage = self._usage_count.sums
        """Sums over the distinct replies that `ask` has returned."""
        self._cache_hits: set[Hashable] = set()
        self._received: DiskDict[Hashable] = DiskDict()
        self._backend: Backend | None = None
        self._queue = RequestQueue((), _never, _never)
        self._shared_work: SharedWork[Any] | None = None
        self._on_miss: Callable[[Request], Reply] | None = None
        self._hold_back: Callable[[Request, Reply], bool] = _never
        self._served_model = ServedModel(model)

    @property
    def model(self) -> PlannedModel:
        return self._model

    async def ask(self, request: Request, *, use_cache: bool = True) -> Reply:
        """Return the model's reply. A request that fails gives a reply with an `error`, and raises nothing.

        If the request's settings allow room to reason and the model needs it, the reply is the one that had it.

        Args:
            request: What to ask.
            use_cache: False if the episode itself decides which replies are worth caching.
        """
        reply = await self._reply_with_needed_room(request, use_cache)
        while reply is _WITHDRAWN:
            reply = await self._reply_with_needed_room(request, use_cache)
        return reply

    async def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Run slow work, such as a tool, on another thread. The other episodes go on meanwhile."""
        return await self._queue.scheduler.call(functools.partial(function, *arguments))

    async def wait(self, future: Future[Value]) -> Value:
        """Return the result of a future that another thread completes. Unlike `call`, the wait can be a stall."""
        return await self._queue.scheduler.wait(future)

    def replay(
        self,
        episodes: Iterable[tuple[Label, Episode[Value]]],
        on_result: Callable[[Label, Value], None],
        on_miss: Callable[[Request], Reply] = lambda request: NOT_CACHED,
        pacing: Pacing | None = None,
    ) -> None:
        """Run episodes against the cache alone. It opens no backend and spends nothing.

        Args:
            episodes: Each with a label of the caller's choice.
            on_result: Called with the label and the result of each episode as it ends.
            on_miss: Gives the reply to a request that the cache lacks.
            pacing: For episodes that take many steps.
        """
        self._start(episodes, on_result, pacing=pacing)
        self._on_miss = on_miss
        with contextlib.closing(self._queue):
            self._queue.wait_for_a_request()

    def connect(self, backends: BackendPool) -> Backend:
        """Open the backend, and check that the model is still the one that was planned. `run` does so if need be."""
        if self._backend is None:
            started = time.monotonic()
            with activity.loading():
                backend = self._open_backend(backends)
                backend.confirm(self._model)
            if self._model.loads_weights:
                # On a new machine this fetches and hashes the weights, while the GPU waits.
                self._usage_count.add_time({"load_microseconds": round(1e6 * (time.monotonic() - started))})
            self._backend = backend
        return self._backend

    def run(
        self,
        episodes: Iterable[tuple[Label, Episode[Value]]],
        on_result: Callable[[Label, Value], None],
        backends: BackendPool,
        on_stall: Callable[[], None] = lambda: None,
        *,
        should_pause: Callable[[], bool] = _never,
        hold_back: Callable[[Request, Reply], bool] = _never,
        key_of: Callable[[Any], str] | None = None,
        pacing: Pacing | None = None,
    ) -> None:
        """Run episodes, asking the backend for what the cache lacks.

        If the model fails as a whole, each request that is left gets a reply with that error, so that every episode
        still ends. The error is then raised. If nothing is computed for `stall_timeout`, the process is ended.

        Args:
            episodes: Each with a label of the caller's choice. They are taken only as they are needed.
            on_result: Called with the label and the result of each episode as it ends.
            backends: The open backends of this process.
            on_stall: Called just before a stall ends the process.
            should_pause: Once it is true, no more episodes are started, and the call returns early. A server's open
                requests are waited for. Those of a local engine, which holds the whole shard, are dropped.
            hold_back: Says of a new reply that it is not to be cached, or not by the client.
            key_of: Returns what stands for an episode in any run. With it, an episode that another run on the same
                cache is working on is left for later, when its replies are cached.
            pacing: For episodes that take many steps.
        """
        spec = backends.with_capacity(self._model.spec)
        with self.cache.saving():
            shared_work = self.cache.share(episodes, lambda labelled: key_of(labelled[1]), spec) if key_of else None
            self._start(episodes, on_result, shared_work, should_pause=should_pause, pacing=pacing)
            self._hold_back = hold_back
            stall_timeout = max(spec.stall_timeout, pacing.least_stall_timeout if pacing else 0)
            self._work(backends, Watchdog(self._run, self._shard, stall_timeout, on_stall))

    async def _reply_with_needed_room(self, request: Request, use_cache: bool) -> Reply:
        room = self.room
        if not request.decoding.reasoning_room:
            return room.as_result(await self._reply(request, use_cache))
        reply = self._known_reply(request, use_cache)
        if reply is None and (room.is_expected or (use_cache and self._is_cached_with_room(request))):
            reply_with_room = await self._reply(request.with_room(), use_cache)
            if room.accepts(request, reply_with_room):
                return room.as_result(reply_with_room)
        reply = reply or await self._reply(request, use_cache)
        if room.is_needed_by(reply):
            return room.as_result(await self._reply(request.with_room(), use_cache))
        if room.is_unclear(reply) and room.reasons:
            reply_with_room = await self._reply(request.with_room(), use_cache)
            if reply_with_room.error is not None or room.was_needed(reply_with_room):
                return room.as_result(reply_with_room)
        return reply

    async def _reply(self, request: Request, use_cache: bool) -> Reply:
        """Return the reply to exactly this request."""
        if reply := self._known_reply(request, use_cache):
            return reply
        if self._on_miss:
            return self._on_miss(request)
        reply = await self._queue.add(self.cache.identity(request), request)
        if use_cache and reply.error is None and not self._hold_back(request, reply):
            self.cache.save(request, reply)
        return self.room.read(request, reply)

    def _known_reply(self, request: Request, use_cache: bool) -> Reply | None:
        identity = self.cache.identity(request)
        if identity in self._received:
            self.cache.note_use(request)
            received = record_of(Reply, self._received[identity])
            # A recorded judge's further attempts share an identity, but not a prompt.
            return self.room.read(request, restore_for_request(received, request) or received)
        if use_cache and (reply := self.cache.get(request)):
            self._count(identity, reply)
            self._served_model.note_cached(reply)
            reply = self.room.read(request, reply)
            if identity not in self._cache_hits:
                self._cache_hits.add(identity)
                self.room.learn_from(request, reply)
            return reply
        return None

    def _is_cached_with_room(self, request: Request) -> bool:
        return not self.cache.is_empty() and self.cache.get(request.with_room()) is not None

    def _start(
        self,
        episodes: Iterable[tuple[Label, Episode[Value]]],
        on_result: Callable[[Label, Value], None],
        shared_work: SharedWork[tuple[Label, Episode[Value]]] | None = None,
        *,
        should_pause: Callable[[], bool] = _never,
        pacing: Pacing | None = None,
    ) -> None:
        async def task(label: Label, episode: Episode[Value]) -> None:
            on_result(label, await episode.run(self))

        async def claimed_task(key: str, labelled: tuple[Label, Episode[Value]]) -> None:
            await task(*labelled)
            if shared_work:
                shared_work.finish(key)

        self._on_miss = None
        self._hold_back = _never
        self._shared_work = shared_work
        # Unlike a generator, starmap has more after it has run dry, if its source has.
        tasks = itertools.starmap(claimed_task, shared_work) if shared_work else itertools.starmap(task, episodes)
        self._queue = RequestQueue(tasks, should_pause, self._may_send, pacing)

    def _open_backend(self, backends: BackendPool) -> Backend:
        return backends.open(self._model.spec, self._run.cache_root(self._plan.cache_dir))

    def _work(self, backends: BackendPool, watchdog: contextlib.AbstractContextManager[object]) -> None:
        """Take the episodes that `_start` was given to their ends."""
        with contextlib.closing(self._queue):
            try:
                with watchdog:
                    self._ask_backend(backends)
            except Exception as error:
                self._fail_as_a_whole(error, backends)
                raise
            finally:
                # The pool may close it for another model before the next run.
                self._backend = None
            self._end_episodes(_NO_REPLY)

    def _ask_backend(self, backends: BackendPool) -> None:
        while True:
            if self._queue.wait_for_a_request():
                self._send_requests(backends)
            # The shard holds no part of the run's limits while it waits, since the one it waits for may need them.
            if self._queue.should_pause() or not (self._shared_work and self._shared_work.wait()):
                return

    def _send_requests(self, backends: BackendPool) -> None:
        if self._model.spec.name in backends.failed_models:
            raise backends.failed_models[self._model.spec.name]
        backend = self.connect(backends)
        with shard_meter(self._run, self._plan, backend.spec, self._usage_count, self.cache) as meter:
            # A backend may return when it runs out of requests, but a reply or a call may lead to more.
            while self._queue.wait_for_a_request():
                self.cache.wait_until_ready()
                if self._model.loads_weights:
                    self._queue.gather()
                with contextlib.closing(backend.answer(self._model, self._queue, meter)) as answers:
                    self._receive_all(answers)
        self._served_model.require_unchanged()

    def _may_send(self) -> bool:
        self._served_model.require_unchanged()
        return self.cache.is_keeping_up()

    def _receive_all(self, answers: Iterable[tuple[Request, Reply]]) -> None:
        """Take a backend's replies. A local engine is left early if the requests that it holds are no longer wanted."""
        is_local, asked_with_room = self._model.loads_weights, self.room.is_expected
        for request, reply in answers:
            self._receive(request, reply)
            activity.beat()
            # It holds all its requests already, and computes only while its replies are taken.
            if is_local and not self.cache.is_keeping_up():
                self.cache.wait_until_ready()
            if is_local and not self._queue.pacing and self._queue.should_pause():
                self._queue.close()
                self._shared_work = None
                return
            if is_local and self.room.is_expected and not asked_with_room:
                # The episodes that wait ask anew, now that the model is known to need room.
                self._queue.resolve_all(_WITHDRAWN)
                return

    def _receive(self, request: Request, reply: Reply) -> None:
        identity = self.cache.identity(request)
        reply = self._served_model.checked(self._usage_count.add_new(storable(reply)))
        if not request.keeps_prompt:
            reply = reply.model_copy(update={"prompt": ""})
        # First, so that the reply still reaches the cache if the temporary disk turns out to be full.
        self._queue.resolve(identity, reply)
        self._received[identity] = line_of(compact_for_request(reply, request))
        self.room.learn_from(request, reply)
        # The episodes save the reply now, before the backend can give its slot to another request.
        self._queue.scheduler.resume()

    def _count(self, identity: Hashable, reply: Reply) -> None:
        if identity not in self._cache_hits:
            self._usage_count.add_cached(reply)

    def _fail_as_a_whole(self, error: Exception, backends: BackendPool) -> None:
        if isinstance(error, CompassError):
            backends.failed_models[self._model.spec.name] = error
        if self._queue.pacing:
            self._queue.scheduler.start_no_more()
        # What broke the first episode may break the others, and must not hide the first error.
        with contextlib.suppress(Exception):
            self._end_episodes(Reply(error=describe_error(error)))

    def _end_episodes(self, failed: Reply) -> None:
        """End the episodes that are left, with this reply to each request that the cache lacks."""
        self._on_miss = lambda request: failed
        if self._shared_work:
            self._shared_work.stop_sharing()
        self._queue.resolve_all(failed)
        self._queue.wait_for_a_request()
