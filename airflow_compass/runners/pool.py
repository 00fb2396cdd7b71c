"""Sharing out shards and GPUs among warm worker processes on this machine."""

import logging
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.errors import StoreError
from airflow_compass.runners.cached_shards import scores_quickly
from airflow_compass.runners.gpus import free_gpus, require_enough_gpus, visible_gpus
from airflow_compass.runners.guard import SECONDS_TO_STOP
from airflow_compass.runners.launch import Cancellation
from airflow_compass.runners.scheduling import GroupJobs, SerialScheduler, infer_job_from_cache, run_group
from airflow_compass.runners.secrets import Secrets
from airflow_compass.runners.warm_process import WarmProcess

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolScheduler:
    """Runs shards in up to `workers` processes. A worker gets only shards that use the weights that it has loaded.

    Attributes:
        workers: The most processes at once.
        workers_per_gpu: The most processes that share a GPU.
        in_process: Runs the work that is not worth a process: cached shards, and a lone shard without a GPU.
    """

    workers: int
    workers_per_gpu: int
    in_process: SerialScheduler

    def __call__(self, shards: Sequence[GroupJobs], secrets: Secrets, backends: BackendPool) -> None:
        queue = []
        for jobs in shards:
            cached_jobs = _count_cached_jobs(jobs)
            self.in_process([jobs[:cached_jobs]], secrets, backends)
            if remaining := jobs[cached_jobs:]:
                queue.append(_queue_entry(remaining))
        if len(queue) == 1 and not queue[0].gpus:
            self.in_process([queue[0].jobs], secrets, backends)
        elif queue:
            _WorkerPool(self, queue, secrets).run()


@dataclass(frozen=True, eq=False)
class _QueuedShard:
    jobs: GroupJobs
    model: str | None
    """The model that it would leave in a worker's memory, or needs a GPU for."""
    gpus: int
    base: str | None = None
    """The key of the base that the model can share with others."""

    @property
    def weights(self) -> str | None:
        return self.base or self.model


@dataclass(eq=False)
class _Worker:
    process: WarmProcess
    weights: str | None
    current_shard: Future[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self.current_shard is None or self.current_shard.done()


class _WorkerPool:
    """The workers of one batch of shards. This thread hands the shards out, and one thread follows each worker."""

    def __init__(self, limits: PoolScheduler, queue: list[_QueuedShard], secrets: Secrets) -> None:
        self._limits, self._queue, self._secrets = limits, queue, secrets
        self._gpus = _require_gpus(queue)
        self._workers: list[_Worker] = []
        self._threads = ThreadPoolExecutor(limits.workers)
        self._cancellation = Cancellation()

    def run(self) -> None:
        try:
            while self._queue or self._workers:
                self._reuse_or_retire_idle_workers()
                self._add_workers()
                for future in wait(self._current_shards(), return_when=FIRST_COMPLETED).done:
                    future.result()
        finally:
            self._shut_down()

    def _current_shards(self) -> list[Future[None]]:
        return [worker.current_shard for worker in self._workers if worker.current_shard]

    def _shut_down(self) -> None:
        """Give busy workers time to save their replies, then kill those that are left."""
        self._cancellation.request()
        try:
            wait(self._current_shards(), SECONDS_TO_STOP)
        finally:
            for worker in self._workers:
                if not worker.is_idle:
                    worker.process.kill()
            self._threads.shutdown()
            for worker in self._workers:
                worker.process.close()

    def _reuse_or_retire_idle_workers(self) -> None:
        for worker in [worker for worker in self._workers if worker.is_idle]:
            shard = next((shard for shard in self._queue if shard.weights == worker.weights), None)
            if worker.current_shard:
                # It may have ended since the last wait, with an error that ends the run.
                worker.current_shard.result()
            if shard:
                self._assign(shard, worker)
            else:
                self._workers.remove(worker)
                worker.process.close()

    def _add_workers(self) -> None:
        for shard in list(self._queue):
            if len(self._workers) == self._limits.workers:
                return
            gpus_in_use = (gpu for worker in self._workers for gpu in worker.process.gpus)
            gpus = free_gpus(self._gpus, gpus_in_use, shard.gpus, self._limits.workers_per_gpu)
            if gpus is not None:
                workers_at_once = min(self._limits.workers, len(shard.jobs[0].plan.load_groups()))
                worker = _Worker(WarmProcess(gpus, workers_at_once), shard.weights)
                self._workers.append(worker)
                self._assign(shard, worker)

    def _assign(self, shard: _QueuedShard, worker: _Worker) -> None:
        self._queue.remove(shard)
        process = worker.process
        process.warm_up()
        on_gpus = f" on GPU {','.join(process.gpus)}" if process.gpus else ""
        log.info("%s: given to process %s%s.", shard.jobs[0].subject, process.pid, on_gpus)
        worker.current_shard = self._threads.submit(run_group, process, shard.jobs, self._secrets, self._cancellation)


def _count_cached_jobs(jobs: GroupJobs) -> int:
    """Count a shard's first jobs that need no worker: inference that is all cached, and a quick scorer after it."""
    first = jobs[0]
    try:
        if first.stage == "infer" and infer_job_from_cache(first):
            return len(jobs) if all(scores_quickly(first.plan, shard) for shard in first.shards) else 1
    except StoreError:
        raise
    except Exception:
        # The shard's own job meets the same error, and reports it.
        return 0
    return 0


def _queue_entry(jobs: GroupJobs) -> _QueuedShard:
    """A judge that needs loading scores in a batch of its own, so only the first job can load a model."""
    first = jobs[0]
    called = first.called_model()
    if called is None:
        return _QueuedShard(jobs, model=None, gpus=0)
    model = next(model for model in first.plan.all_models if model.spec.name == called.name)
    gpus = called.resources.gpus
    name = model.spec.name if model.loads_weights or gpus else None
    return _QueuedShard(jobs, model=name, gpus=gpus, base=model.base.key if model.base else None)


def _require_gpus(queue: Sequence[_QueuedShard]) -> list[str]:
    """Return this machine's GPUs if any shard needs one. Raise if a model needs more than there are."""
    if not any(shard.gpus for shard in queue):
        return []
    gpus = visible_gpus()
    for shard in queue:
        require_enough_gpus(shard.model, shard.gpus, len(gpus))
    return gpus
