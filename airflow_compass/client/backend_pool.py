"""Opening the backends of a run's models."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

from airflow_compass.backends import Backend, open_backend
from airflow_compass.errors import CompassError
from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.capacity import with_capacity
from airflow_compass.store import FileHashes, Location

AccessFor = Callable[[ModelSpec], Access]


class BackendPool:
    """Keeps one local model and one other model open. Shards in a row load a model once, even with a judge between.

    A local model may take over the weights of the one before it, as adapters of one base do.

    Args:
        access_for: Returns a model's address and credentials.
        capacity: Settings that change no reply, such as `concurrency`, by model name. They override the plan's.
    """

    def __init__(self, access_for: AccessFor, capacity: Mapping[str, Any] | None = None) -> None:
        self.failed_models: dict[str, CompassError] = {}
        """Models that failed as a whole, which their next shards need not find out again."""
        self._access_for = access_for
        self._capacity = capacity or {}
        self._open_by_kind: dict[str, Backend] = {}
        self._lock = threading.Lock()

    def will_ask(self, spec: ModelSpec) -> bool:
        """False for a model whose stored replies are only scored."""
        return True

    def with_capacity(self, spec: ModelSpec) -> ModelSpec:
        """Return the model with this pool's capacity settings."""
        return with_capacity(spec, self._capacity.get(spec.name))

    def open(self, spec: ModelSpec, cache_root: Location, *, is_second: bool = False) -> Backend:
        """Return the model's backend, and close the earlier one of its kind.

        With `is_second`, it is asked beside another model, so it takes no place but that of a local model.
        """
        spec = self.with_capacity(spec)
        with self._lock:
            for backend in self._open_by_kind.values():
                if backend.spec == spec:
                    return backend
            backend = self._new_backend(spec, cache_root)
            kind = f"second {spec.name}" if is_second else "other"
            if backend.traits.loads_weights:
                kind = "local"
            if earlier := self._open_by_kind.pop(kind, None):
                backend.take_over(earlier)
                earlier.close()
            self._open_by_kind[kind] = backend
            return backend

    def close(self) -> None:
        while self._open_by_kind:
            _, backend = self._open_by_kind.popitem()
            backend.close()

    def _new_backend(self, spec: ModelSpec, cache_root: Location) -> Backend:
        return open_backend(spec, self._access_for(spec), FileHashes(cache_root))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
