"""A shard's part of its run's budget and of a model's rate limits."""

import contextlib
from collections.abc import Iterator

from airflow_compass.backends.meter import Meter
from airflow_compass.records import Plan, Shard
from airflow_compass.spec import ModelSpec
from airflow_compass.store import RunFolder
from airflow_compass.store.ledger import Ledger


@contextlib.contextmanager
def shard_meter(
    run: RunFolder, plan: Plan, shard: Shard, model: ModelSpec, shards_at_once: int | None
) -> Iterator[Meter]:
    """Yield the meter that a backend must keep to. What it spent is recorded at the end."""
    share = rate_share(run, plan, shard, model, shards_at_once)
    if plan.max_cost is None:
        yield Meter(model, share)
        return
    with Ledger(run, plan.max_cost) as ledger:
        yield Meter(model, share, ledger)


def rate_share(run: RunFolder, plan: Plan, shard: Shard, model: ModelSpec, shards_at_once: int | None) -> float:
    """Divide a model's rates evenly among the shards that may be asking it while this one does."""
    if shards_at_once == 1 or not (model.requests_per_minute or model.tokens_per_minute):
        return 1.0
    others = [other for other in plan.shards if other.id != shard.id]
    if plan.judge and plan.judge.spec.name == model.name:
        unfinished = [other for other in others if plan.is_judged(other) and not run.has_verdicts(other)]
    else:
        unfinished = [other for other in others if other.model == model.name and not run.has_replies(other)]
    asking = len(unfinished) + 1
    return 1 / min(asking, shards_at_once or asking)
