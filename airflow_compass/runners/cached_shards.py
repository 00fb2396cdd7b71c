"""Finishing the shards that need no model, so that none of them has to start a pod."""

import contextlib

from airflow_compass.client.cache import ModelCache
from airflow_compass.errors import CompassError
from airflow_compass.records import Plan
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.infer import infer_from_cache
from airflow_compass.store import RunFolder

# These take less time than a pod takes to start. Others may run programs or call a judge, and keep their own tasks.
_QUICK_SCORERS = ("choice", "number", "exact", "f1")


def settle_cached_shards(run: RunFolder, plan: Plan) -> None:
    cached = {name for name, model in plan.models.items() if not ModelCache(run, plan, model).is_empty()}
    for shard in plan.shards:
        quick = all(plan.datasets[piece.dataset].scorer.name in _QUICK_SCORERS for piece in shard.pieces)
        if quick and shard.model in cached and infer_from_cache(run, plan, shard):
            with contextlib.suppress(CompassError):
                evaluate_shard(run, plan, shard)
