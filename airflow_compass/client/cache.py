"""The cache as one model of a run may use it."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from airflow_compass.client.shared_work import SharedWork
from airflow_compass.digest import digest
from airflow_compass.records import PlanHeader, PlannedModel, Reply, Request
from airflow_compass.spec import ModelSpec
from airflow_compass.store import ReplyCache, RunFolder
from airflow_compass.store.cache import Owner
from airflow_compass.store.prompt_recipes import compact_for_request, restore_for_request

Item = TypeVar("Item")

# A local engine takes a whole shard at once.
_LOCAL_WINDOW = 4096


class ModelCache:
    """One model's cached replies. For a model whose replies are never reused, it is empty and stays so."""

    def __init__(self, run: RunFolder, plan: PlanHeader, model: PlannedModel) -> None:
        self._model_name, self._is_local, self._bills = model.spec.name, model.loads_weights, model.traits.bills
        self._cache: ReplyCache | None = None
        if model.reuse != "never":
            self._cache = ReplyCache(run.reply_root(model, plan.cache_dir), model.fingerprint)
        self._save: Callable[[str, str, Reply], None] | None = None

    @property
    def keeps_replies(self) -> bool:
        return self._cache is not None

    def identity(self, request: Request) -> Hashable:
        """Return what equal requests share. Recorded replies are the exception: each sample has one of its own."""
        return request.key if self._cache else (request.name, request.turn)

    def is_empty(self) -> bool:
        return self._cache is None or self._cache.is_empty()

    def get(self, request: Request) -> Reply | None:
        """Return the reply that was cached at the last look at the store, if there is one."""
        stored = self._cache.get(request.key, self._owner(request)) if self._cache else None
        return restore_for_request(stored, request) if stored else None

    def save(self, request: Request, reply: Reply) -> None:
        """Store a reply, unless that has been done. Only to be called inside `saving`."""
        if self._save:
            self._save(request.name.dataset, request.key, compact_for_request(reply, request))

    def is_too_long(self, request: Request) -> bool:
        """Whether `note_too_long` was told so, in any run."""
        return self._cache is not None and self._cache.get(_too_long_key(request), self._owner(request)) is not None

    def note_too_long(self, request: Request) -> None:
        """Store that a request does not fit the model's window, where that is a result and no failure."""
        if self._save:
            self._save(request.name.dataset, _too_long_key(request), Reply(too_long=True))

    @property
    def refreshes(self) -> int:
        """How often the replies of other runs have been taken in."""
        return self._cache.refreshes if self._cache else 0

    def refresh(self) -> None:
        """Take in the replies that other runs have stored since the last look."""
        if self._cache:
            self._cache.refresh()

    def note_use(self, request: Request) -> None:
        """Note that a reply which was saved here has served this request too, so that pruning spares it."""
        if self._cache:
            self._cache.note_use(request.key, self._owner(request))

    def tidy(self) -> None:
        """Store which names have used the replies of others. Unlike a preview, each stage that reads calls this."""
        if self._cache:
            self._cache.tidy()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Let `save` store replies."""
        if self._cache is None:
            yield
            return
        with self._cache.saving(self._model_name) as self._save:
            try:
                yield
            finally:
                self._save = None
        self._cache.tidy()

    # Inside `saving`

    def share(self, items: Iterable[Item], key_of: Callable[[Item], str], spec: ModelSpec) -> SharedWork[Item] | None:
        """Return the items as work that is shared with other runs, or None if no reply is kept."""
        if self._cache is None:
            return None
        window = _LOCAL_WINDOW if self._is_local else spec.shard_concurrency
        # Under a rate limit, a whole window may be minutes of work.
        first_block = 1 if spec.requests_per_minute or spec.tokens_per_minute else window
        return SharedWork(items, key_of, self._cache, window, first_block)

    def is_keeping_up(self) -> bool:
        """Whether the store takes the replies as they come, so that more may be asked.

        A reply that was billed keeps its slot until the store has it, so this may wait for an upload.
        """
        if self._cache is None:
            return True
        writer = self._cache.writer()
        return writer.catch_up() if self._bills else not writer.is_lagging()

    def wait_until_ready(self) -> None:
        """Return once the store has each reply so far, and has shown that it takes a write.

        Raises:
            StoreError: If it refuses, or stays down or full.
        """
        if self._cache:
            self._cache.writer().wait_until_saved()

    def _owner(self, request: Request) -> Owner:
        return Owner(self._model_name, request.name.dataset)


def _too_long_key(request: Request) -> str:
    return digest(request.key, "too long")
