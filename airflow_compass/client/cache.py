"""The cache as one model of a run may use it."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator

from airflow_compass.records import Plan, PlannedModel, Reply, Request
from airflow_compass.store import ReplyCache, RunFolder


class ModelCache:
    """For a model whose replies are never reused, it is empty and stays so."""

    def __init__(self, run: RunFolder, plan: Plan, model: PlannedModel) -> None:
        self._name, self._cache = model.spec.name, None
        if model.reuse != "never":
            self._cache = ReplyCache(run.reply_root(model, plan.cache_dir), model.fingerprint)

    @property
    def keeps(self) -> bool:
        return self._cache is not None

    def identity(self, request: Request) -> Hashable:
        """Equal requests are asked once, except that each sample has a recorded reply of its own."""
        return request.key if self._cache else (request.name, request.turn)

    def is_empty(self) -> bool:
        return not self._cache or self._cache.is_empty()

    def lookup(self, keys: Iterable[str]) -> Iterable[tuple[str, Reply]]:
        return self._cache.lookup(keys) if self._cache else ()

    @contextlib.contextmanager
    def saving(self) -> Iterator[Callable[[Request, Reply], None]]:
        if not self._cache:
            yield lambda request, reply: None
            return
        with self._cache.saving(self._name) as save:
            yield lambda request, reply: save(request.name.dataset, request.key, reply)
