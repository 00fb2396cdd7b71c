"""Planning a run that is only shown, on a machine that may lack its engines."""

import itertools
from collections.abc import Mapping
from functools import cached_property

from airflow_compass.backends import Backend
from airflow_compass.backends.local.base import LocalBackend
from airflow_compass.backends.registry import make_backend
from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.errors import CompassError
from airflow_compass.spec import ModelSpec
from airflow_compass.store import FileHashes, Location, WorkDir

_MOST_RUNS_SEARCHED = 20


class PreviewPool(BackendPool):
    """A pool whose local backends can be resolved without their engine, but not asked.

    An engine's version is part of a model's fingerprint. Where it is missing, the latest run's version stands in.
    """

    def __init__(self, access_for: AccessFor, runs: WorkDir) -> None:
        super().__init__(access_for)
        self._runs = runs

    def _new_backend(self, spec: ModelSpec, cache_root: Location) -> Backend:
        backend = make_backend(spec, self._access_for(spec), FileHashes(cache_root))
        if not isinstance(backend, LocalBackend):
            backend.require_installed()
            return backend
        backend.do_without_engine(lambda: self._latest_versions.get(spec.backend, {}))
        return backend

    @cached_property
    def _latest_versions(self) -> Mapping[str, Mapping[str, str]]:
        """By backend, the version of each package in the latest run that had it."""
        versions: dict[str, dict[str, str]] = {}
        for run in itertools.islice(self._runs.runs(), _MOST_RUNS_SEARCHED):
            try:
                plan, _ = run.plan_header()
            except CompassError:
                continue
            for model in plan.all_models:
                backend = model.spec.backend
                versions[backend] = model.ingredients.get("versions", {}) | versions.get(backend, {})
        return versions
