"""Finishing the shards that need no model, so that none of them has to start a pod or a process."""

from airflow_compass.client.cache import ModelCache
from airflow_compass.errors import CompassError, StoreError
from airflow_compass.records import Plan, Shard
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.evaluate.rescoring import rescore_baselines
from airflow_compass.stages.infer import infer_from_cache
from airflow_compass.store import RunFolder


def scores_quickly(plan: Plan, shard: Shard) -> bool:
    """Return whether scoring a shard takes less time than starting a worker for it."""
    are_scorers_quick = all(plan.datasets[piece.dataset].scorer.traits.quick for piece in shard.pieces)
    return are_scorers_quick and not plan.is_judged(shard)


def finish_cached_shards(run: RunFolder, plan: Plan) -> None:
    """Infer and score each shard whose replies are all cached and whose scorers are quick."""
    cached_models = {name for name, model in plan.models.items() if not ModelCache(run, plan, model).is_empty()}
    for shard in plan.shards:
        if shard.model in cached_models and scores_quickly(plan, shard) and infer_from_cache(run, plan, shard):
            try:
                evaluate_shard(run, plan, shard)
                rescore_baselines(run, plan, shard)
            except StoreError:
                raise
            except CompassError:
                # The shard's own task tries again, and reports it.
                continue
