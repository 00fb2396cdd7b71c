"""Infer: get a reply to each of a shard's requests, asking the model only for those that the cache lacks."""

import contextlib
import logging
from collections.abc import Mapping, Sequence

from airflow_compass.activity import activity
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.model_client import ModelClient
from airflow_compass.client.progress import LogProgress, OpenProgress, Progress
from airflow_compass.errors import IncompleteError, ModelError
from airflow_compass.records import Plan, Reply, SampleName, Shard
from airflow_compass.redaction import describe_error
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import describe_failures, intolerable_datasets
from airflow_compass.stages.infer.heartbeat import HeartbeatWriter
from airflow_compass.stages.infer.shard_replies import ShardReplies
from airflow_compass.stages.infer.shared_stops import SharedStops
from airflow_compass.stages.problems import noting_problems
from airflow_compass.store import RunFolder
from airflow_compass.store.run_metadata import RunMetadata
from airflow_compass.store.speeds import add_measurements

log = logging.getLogger(__name__)


def infer_shard(
    run: RunFolder, plan: Plan, shard: Shard, backends: BackendPool, open_progress: OpenProgress = LogProgress
) -> None:
    """Store the shard's replies, unless they are there. What was received is stored even if the model then fails.

    A dataset that fails does not stop the others. The error is raised once they are stored.

    Raises:
        CompassError: If the model fails as a whole, a dataset's first replies show a broken set-up, or more requests
            fail than `allow_failed` permits.
    """
    reader = RunReader(run, plan)
    if reader.is_inferred(shard):
        log.info("%s: already inferred.", shard.label)
        return
    if reader.has_outdated_replies(shard):
        run.shard_file(shard, "replies").remove()
    run.clear_problem(shard)
    model = plan.models[shard.model]
    with noting_problems(run, shard), HeartbeatWriter(run, shard) as heartbeat:
        if model.unavailable:
            raise ModelError(model.unavailable)
        client = _open_client(run, plan, shard)
        replies = ShardReplies(reader, plan, shard, client)
        with activity.loading():
            replies.load_cached()
            client.cache.tidy()
        heartbeat.total, heartbeat.done = replies.total, replies.cached
        if plan.has_episodes(shard):
            log.info("%s: playing its episodes. The steps that are cached are not asked again.", shard.label)
        else:
            log.info("%s: %d of %d replies are cached.", shard.label, replies.cached, replies.total)

        stops = SharedStops(run, plan, shard)
        if not replies.is_complete:
            for dataset, reason in stops.of_other_shards().items():
                replies.adopt_stop(dataset, reason)
        if not replies.is_complete:
            # Only playing them tells whether episodes need the model.
            if not plan.has_episodes(shard):
                client.connect(backends)
            _ask_model(replies, backends, open_progress(shard.label, replies.total, replies.cached), heartbeat)
            RunMetadata(run).write_reasoning_habits(model, client.room.habits)
            if model.loads_weights:
                measured = replies.measurement.result(client.usage, replies.stop_reasons)
                add_measurements(run.cache_root(plan.cache_dir), model, measured)

        failures = replies.store()
        stops.share(replies.stop_reasons)
        _require_all_datasets(plan, shard, replies.stop_reasons, failures)


def infer_from_cache(run: RunFolder, plan: Plan, shard: Shard, *, play_episodes: bool = False) -> bool:
    """Complete the shard if that needs no model. Returns whether it is complete.

    Episodes run their tools, which belong where the shard's own job runs. So they are left to it, but for a caller
    that will start no such job and sets `play_episodes`.
    """
    reader = RunReader(run, plan)
    if reader.is_inferred(shard):
        return True
    if plan.has_episodes(shard) and not play_episodes:
        return False
    client = _open_client(run, plan, shard)
    if client.cache.is_empty():
        return False
    replies = ShardReplies(reader, plan, shard, client)
    replies.load_cached()
    replies.replay_episodes()
    if not replies.is_complete or replies.stop_reasons:
        return False
    log.info("%s: all %d replies are cached.", shard.label, replies.total)
    replies.store()
    client.cache.tidy()
    return True


def store_cached_replies(run: RunFolder, plan: Plan, shard: Shard, cause: str) -> None:
    """Store what a shard had received before its process died, so that its complete datasets can be scored."""
    client = _open_client(run, plan, shard)
    if len(shard.pieces) == 1 or client.cache.is_empty():
        return
    replies = ShardReplies(RunReader(run, plan), plan, shard, client)
    replies.load_cached()
    if replies.cached:
        replies.store(cause)


def _require_all_datasets(
    plan: Plan, shard: Shard, stop_reasons: Mapping[str, str], failures: Sequence[tuple[SampleName, Reply]]
) -> None:
    """Raise, naming each dataset that can have no score. Another try is worth it if it could mend any of them."""
    failed_datasets = intolerable_datasets(plan, (name for name, _ in failures)) - stop_reasons.keys()
    blocking = [(name, reply) for name, reply in failures if name.dataset in failed_datasets]
    problems = list(stop_reasons.values())
    if blocking:
        problems.append(describe_failures((name, reply.error or "") for name, reply in blocking))
    if problems:
        retryable = any(reply.retryable for _, reply in blocking)
        raise IncompleteError(f"{shard.label}: {' '.join(problems)}", retryable=retryable)


def _open_client(run: RunFolder, plan: Plan, shard: Shard) -> ModelClient:
    model = plan.models[shard.model]
    return ModelClient(run, plan, shard, model, habits=RunMetadata(run).reasoning_habits(model))


def _ask_model(replies: ShardReplies, backends: BackendPool, progress: Progress, heartbeat: HeartbeatWriter) -> None:
    def advance(turns: int) -> None:
        progress.update(turns)
        heartbeat.done += turns

    try:
        with contextlib.closing(progress):
            replies.ask_model(backends, advance, on_stall=lambda: heartbeat.stop("failed"))
    except Exception as error:
        replies.store(describe_error(error))
        raise
