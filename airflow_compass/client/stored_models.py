"""Planning with models that have already answered, and that need not be here any more."""

from collections.abc import Iterable, Mapping

from airflow_compass.backends import Backend
from airflow_compass.backends.base import Answers
from airflow_compass.backends.meter import Meter
from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.errors import IncompleteError
from airflow_compass.records import Access, PlannedModel, Request
from airflow_compass.spec import ModelSpec
from airflow_compass.store import Location


class PoolWithStoredModels(BackendPool):
    """A pool that opens no backend for the `stored` models, and describes each as its earlier plan did."""

    def __init__(self, access_for: AccessFor, stored: Mapping[str, PlannedModel]) -> None:
        super().__init__(access_for)
        self._stored = stored

    def will_ask(self, spec: ModelSpec) -> bool:
        return spec.name not in self._stored

    def open(self, spec: ModelSpec, cache_root: Location, *, is_second: bool = False) -> Backend:
        if spec.name in self._stored:
            return _StoredModelBackend(spec, self._stored[spec.name])
        return super().open(spec, cache_root, is_second=is_second)


class _StoredModelBackend(Backend):
    def __init__(self, spec: ModelSpec, stored: PlannedModel) -> None:
        super().__init__(spec, Access())
        self._stored = stored

    def resolve(self) -> PlannedModel:
        # These say what the model does in the run, not which model it is, so the new spec decides them.
        run_settings = {key: getattr(self.spec, key) for key in ("datasets", "optional", "sharding", "generation")}
        return self._stored.model_copy(update={"spec": self._stored.spec.model_copy(update=run_settings)})

    def answer(self, planned: PlannedModel, requests: Iterable[Request], meter: Meter | None = None) -> Answers:
        raise IncompleteError(f"{self.label} is not asked in this mode.")
