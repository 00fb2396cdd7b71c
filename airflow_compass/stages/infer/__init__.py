"""Infer: get a reply to each of a shard's requests, asking the model only for those that the cache lacks."""

import contextlib
import logging

from airflow_compass.activity import activity
from airflow_compass.backends import Backend
from airflow_compass.backends.base import Allowance
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.cache import ModelCache
from airflow_compass.client.progress import LogProgress, OpenProgress, Progress
from airflow_compass.client.watchdog import Watchdog
from airflow_compass.errors import CompassError, ModelError
from airflow_compass.records import Plan, Reply, Shard
from airflow_compass.results.requests import require_tolerable
from airflow_compass.stages.infer.asking import Asking
from airflow_compass.stages.problems import describe, noting_problems
from airflow_compass.store import RunFolder
from airflow_compass.store.ledger import Ledger

log = logging.getLogger(__name__)


def infer_shard(
    run: RunFolder, plan: Plan, shard: Shard, backends: BackendPool, open_progress: OpenProgress = LogProgress
) -> None:
    if (inference := run.inference(shard)) and not inference.failed:
        log.info("%s: already inferred.", shard.label)
        return
    run.clear_problem(shard)
    model = plan.models[shard.model]
    with noting_problems(run, shard), Watchdog(run, shard, backends.adjusted(model.spec).stall_timeout) as vitals:
        if model.unavailable:
            raise ModelError(model.unavailable)
        with activity.loading():
            backend = backends.open(model.spec, run.cache_root(plan.cache_dir))
            backend.confirm(model)
            job = Asking(run, plan, shard)
        vitals.total, vitals.done = job.total, job.cached
        log.info("%s: %d of %d replies are cached.", shard.label, job.cached, job.total)
        try:
            if job.lacking and shard.model in backends.given_up:
                raise backends.given_up[shard.model]
            with Ledger(run, plan.max_cost) if plan.max_cost is not None else contextlib.nullcontext() as ledger:
                backend.allowance = Allowance(1 / _rivals(run, plan, shard, backend, backends.shards_at_once), ledger)
                if job.lacking:
                    _ask(job, backend, open_progress(shard.label, job.total, job.cached), vitals)
        except Exception as error:
            if isinstance(error, CompassError):
                backends.given_up[shard.model] = error
            job.store(unasked=Reply(error=describe(error)))
            raise
        failures = job.store(unasked=Reply(error="The backend gave no reply."))
        errors = [(name, reply.error or "") for name, reply in failures]
        require_tolerable(plan, shard, errors, retryable=any(reply.retryable for _, reply in failures))


def infer_from_cache(run: RunFolder, plan: Plan, shard: Shard) -> bool:
    """Complete the shard if that needs no model, and say whether it is complete."""
    if (inference := run.inference(shard)) and not inference.failed:
        return True
    if ModelCache(run, plan, plan.models[shard.model]).is_empty():
        return False
    job = Asking(run, plan, shard)
    if not job.lacking:
        log.info("%s: all %d replies are cached.", shard.label, job.total)
        job.store(unasked=Reply())
    return not job.lacking


def _rivals(run: RunFolder, plan: Plan, shard: Shard, backend: Backend, at_once: int | None) -> int:
    """How many of the model's shards may be sending requests while this one does, itself included."""
    if at_once == 1 or not (backend.spec.requests_per_minute or backend.spec.tokens_per_minute):
        return 1
    others = sum(other.model == shard.model and other != shard and not run.is_inferred(other) for other in plan.shards)
    return min(others + 1, at_once or others + 1)


def _ask(job: Asking, backend: Backend, progress: Progress, vitals: Watchdog) -> None:
    def show() -> None:
        progress.update(job.heard - vitals.done)
        vitals.done = job.heard

    with contextlib.closing(progress), contextlib.closing(job.ask(backend)) as replies:
        for _ in replies:
            show()
            activity.beat()
        # The last samples may repeat earlier ones, and need no reply of their own.
        if job.heard > vitals.done:
            show()
