"""The cache as one model of a run may use it."""

import contextlib
from collections.abc import Callable, Hashable, Iterator

from airflow_compass.records import PlanHeader, PlannedModel, Reply, Request
from airflow_compass.store import ReplyCache, RunFolder


class ModelCache:
    """One model's cached replies. For a model whose replies are never reused, it is empty and stays so."""

    def __init__(self, run: RunFolder, plan: PlanHeader, model: PlannedModel) -> None:
        self._model_name = model.spec.name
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
        """Return the reply that was cached when this cache was first looked at, if there is one."""
        return self._cache.get(request.key) if self._cache else None

    def save(self, request: Request, reply: Reply) -> None:
        """Store a reply, unless that has been done. Only to be called inside `saving`."""
        if self._save:
            self._save(request.name.dataset, request.key, reply)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Open the journals that `save` writes to, and seal them at the end."""
        if self._cache is None:
            yield
            return
        with self._cache.saving(self._model_name) as self._save:
            yield
