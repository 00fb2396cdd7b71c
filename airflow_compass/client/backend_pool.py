"""Opening the backends of a run's models."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from airflow_compass.backends import Backend, Host, open_backend
from airflow_compass.errors import CompassError
from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.capacity import with_capacity
from airflow_compass.store import FileHashes, Location

AccessFor = Callable[[ModelSpec], Access]


class BackendPool:
    """Keeps the last local model open, so that its shards in a row load it once, also with an API judge between."""

    def __init__(
        self, access_for: AccessFor, capacity: Mapping[str, Any] | None = None, shards_at_once: int | None = None
    ) -> None:
        """`shards_at_once` bounds how many shards share a rate limit. Without it, all may run together."""
        self.shards_at_once = shards_at_once
        self._access_for, self._capacity = access_for, capacity or {}
        self._open: dict[bool, Backend] = {}
        """By whether it holds a model in memory."""
        self.given_up: dict[str, CompassError] = {}
        """Models that failed as a whole, which their next shards need not find out again."""

    def will_ask(self, spec: ModelSpec) -> bool:
        """False for a model whose stored replies are only scored."""
        return True

    def adjusted(self, spec: ModelSpec) -> ModelSpec:
        return with_capacity(spec, self._capacity.get(spec.name))

    def open(self, spec: ModelSpec, cache_root: Location) -> Backend:
        spec = self.adjusted(spec)
        for backend in self._open.values():
            if backend.spec == spec:
                return backend
        backend = open_backend(spec, self._access_for(spec), Host(FileHashes(cache_root)))
        if earlier := self._open.pop(backend.LOADS, None):
            earlier.close()
        self._open[backend.LOADS] = backend
        return backend

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
