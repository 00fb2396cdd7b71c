"""A client for a second model, such as a simulated user, that answers while the first one's backend blocks."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from airflow_compass.backends import Backend
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.model_client import NOT_CACHED, ModelClient
from airflow_compass.records import Reply, Request

_SECONDS_TO_STOP = 5.0


class BackgroundClient(ModelClient):
    """A `ModelClient` on a thread of its own. The episodes of another client `submit` requests to it.

    It has no watchdog, since the other client's watches the whole process.
    """

    error: Exception | None = None
    """Why the model has failed as a whole, if it has. From then on, each request that the cache lacks fails with it."""

    @contextlib.contextmanager
    def serving(self, backends: BackendPool | None, hold_back: Callable[[Request, Reply], bool]) -> Iterator[None]:
        """Take requests during the block. At its end, wait for those in flight, and raise any `error`.

        Args:
            backends: The open backends of this process. With None, only the cache answers.
            hold_back: Says of a new reply that it is not to be cached.
        """
        closed: Future[None] = Future()
        self._start((), lambda *_: None, should_pause=closed.done)
        self._hold_back = hold_back
        self._queue.scheduler.post(self._stay_until(closed))
        thread = threading.Thread(target=self._serve, args=(backends,), name="compass-background", daemon=True)
        thread.start()
        seconds_to_wait = None
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):
                seconds_to_wait = _SECONDS_TO_STOP
            raise
        finally:
            closed.set_result(None)
            thread.join(seconds_to_wait)
        if self.error:
            raise self.error

    def submit(self, request: Request, *, refresh_cache: bool = False) -> Future[Reply]:
        """Ask from another thread. With `refresh_cache`, first take in what other runs have stored."""
        reply: Future[Reply] = Future()

        async def ask() -> None:
            try:
                if refresh_cache:
                    self.cache.refresh()
                reply.set_result(await self.ask(request))
            except Exception as error:
                reply.set_exception(error)

        self._queue.scheduler.post(ask())
        return reply

    async def _stay_until(self, closed: Future[None]) -> None:
        """Keep the client at work while it has no request. Once it is closed, nobody waits for those not yet sent."""
        await self.wait(closed)
        self._on_miss = lambda request: NOT_CACHED
        self._queue.resolve_unsent(NOT_CACHED)

    def _serve(self, backends: BackendPool | None) -> None:
        try:
            if backends is None:
                self._end_episodes(NOT_CACHED)
                return
            with self.cache.saving():
                self._work(backends, contextlib.nullcontext())
        except Exception as error:
            self.error = self.error or error

    def _open_backend(self, backends: BackendPool) -> Backend:
        return backends.open(self._model.spec, self._run.cache_root(self._plan.cache_dir), is_second=True)

    def _fail_as_a_whole(self, error: Exception, backends: BackendPool) -> None:
        self.error = error
        super()._fail_as_a_whole(error, backends)
