"""Doing shards as a cluster's jobs, for a run that is led from this process."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.errors import CompassError
from airflow_compass.records import Plan
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.cluster import Cluster
from airflow_compass.runners.jobs import Job, Stage
from airflow_compass.runners.shard_work import Task
from airflow_compass.stages.infer import infer_from_cache
from airflow_compass.store import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnCluster:
    cluster: Cluster
    access_for: AccessFor
    workers: int

    def __call__(self, run: RunFolder, plan: Plan, tasks: Sequence[Task], backends: BackendPool) -> None:
        with ThreadPoolExecutor(self.workers) as threads:
            try:
                for future in [threads.submit(self._do, run, plan, task) for task in tasks]:
                    future.result()
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self.cluster.cancel_all()
                raise

    def _do(self, run: RunFolder, plan: Plan, task: Task) -> None:
        shard = task.shard
        for stage in task.stages:
            # A job that has nothing to do would still wait in the queue.
            if infer_from_cache(run, plan, shard) if stage == "infer" else not RunReader(run, plan).inference(shard):
                continue
            if stage == "infer":
                run.clear_problem(shard)
            kind: Stage = "compare" if stage == "eval" and plan.compares(shard) else stage
            try:
                self.cluster.run(Job(stage=kind, run=str(run.location), shard=shard.id), self.access_for)
            except CompassError as error:
                log.warning("%s: %s", shard.label, str(error).removeprefix(f"{shard.label}: "))
