"""Planning with models that have already answered, and that need not be here any more."""

from collections.abc import Iterable, Mapping

from airflow_compass.backends import Backend, Host
from airflow_compass.backends.base import Answers
from airflow_compass.backends.meter import Meter
from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.errors import IncompleteError
from airflow_compass.records import Access, PlannedModel, Request
from airflow_compass.spec import ModelSpec
from airflow_compass.store import Location


class PoolWithStoredModels(BackendPool):
    def __init__(self, access_for: AccessFor, known: Mapping[str, PlannedModel]) -> None:
        super().__init__(access_for, shards_at_once=1)
        self._known = known

    def will_ask(self, spec: ModelSpec) -> bool:
        return spec.name not in self._known

    def open(self, spec: ModelSpec, cache_root: Location) -> Backend:
        return _StandIn(spec, self._known[spec.name]) if spec.name in self._known else super().open(spec, cache_root)


class _StandIn(Backend):
    def __init__(self, spec: ModelSpec, known: PlannedModel) -> None:
        super().__init__(spec, Access(), Host())
        self._known = known

    def resolve(self) -> PlannedModel:
        part_in_the_run = {key: getattr(self.spec, key) for key in ("datasets", "optional", "sharding", "generation")}
        return self._known.model_copy(update={"spec": self._known.spec.model_copy(update=part_in_the_run)})

    def answer(self, planned: PlannedModel, requests: Iterable[Request], meter: Meter | None = None) -> Answers:
        raise IncompleteError(f"{self.label} is not asked in this mode.")
