"""Doing shards one after another, in this process."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.progress import LogProgress, OpenProgress
from airflow_compass.errors import CompassError
from airflow_compass.records import Plan, Shard
from airflow_compass.runners.logs import keeping_log
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.infer import infer_shard
from airflow_compass.store import RunFolder

log = logging.getLogger(__name__)

ShardStage = Literal["infer", "eval"]


@dataclass(frozen=True)
class Task:
    """A shard with the stages that it needs. It is scored as soon as it is inferred."""

    shard: Shard
    stages: Sequence[ShardStage]


Executor = Callable[[RunFolder, Plan, Sequence[Task], BackendPool], None]
"""A shard that fails stops no other. Its cause is in the store, and the summary names it."""


@dataclass(frozen=True)
class InProcess:
    open_progress: OpenProgress = LogProgress
    debug: bool = False
    """Show each failure's traceback, and keep no log files."""

    def __call__(self, run: RunFolder, plan: Plan, tasks: Sequence[Task], backends: BackendPool) -> None:
        for task in tasks:
            try:
                for stage in task.stages:
                    self._do(run, plan, task.shard, stage, backends)
            except Exception:
                log.exception("%s failed unexpectedly.", task.shard.label)

    def _do(self, run: RunFolder, plan: Plan, shard: Shard, stage: ShardStage, backends: BackendPool) -> None:
        log.debug("%s: %s starts.", shard.label, stage)
        try:
            with contextlib.nullcontext() if self.debug else keeping_log(run, plan, shard, stage):
                if stage == "infer":
                    infer_shard(run, plan, shard, backends, self.open_progress)
                else:
                    evaluate_shard(run, plan, shard, backends, self.open_progress)
        except CompassError:
            log.debug("%s: %s failed.", shard.label, stage, exc_info=True)
