"""Telling the rest of Airflow about a run: the leaderboard, XCom, Assets and notifiers."""

import contextlib
import copy
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset

from airflow_compass.operators.links import page_url
from airflow_compass.redaction import redact
from airflow_compass.settings import default_work_dir, results_database

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_compass.records import Summary
    from airflow_compass.store import RunFolder
    from airflow_compass.store.run_metadata import ShardStage

log = logging.getLogger(__name__)

Notifiers = Sequence[Callable[[Any], object]]

_MOST_SCORES_IN_AN_EVENT = 1000


def note_origin(run: "RunFolder", context: "Context", shard: "tuple[str, ShardStage] | None" = None) -> None:
    """Which task this is. A run's DAG decides who may see it, and a shard's task is where its link leads."""
    from airflow_compass.records.decisions import Origin
    from airflow_compass.store.run_metadata import RunMetadata

    task = context["ti"]
    index = -1 if task.map_index is None else task.map_index
    origin = Origin(dag_id=task.dag_id, run_id=task.run_id, task_id=task.task_id, map_index=index)
    if shard:
        RunMetadata(run).write_task(*shard, origin)
    else:
        RunMetadata(run).write_origin(origin)


def update_leaderboard(run: "RunFolder") -> None:
    """The database is only an index, so its failure holds no release. The leaderboard catches up from the store."""
    from airflow_compass.leaderboard.indexing import index_run, remember_work_dir

    try:
        remember_work_dir(default_work_dir(), run)
    except Exception as error:
        log.warning("This run's work dir is not noted for rebuilding the leaderboard: %s", redact(str(error)))
    try:
        with contextlib.closing(results_database()) as database:
            index_run(database, run)
    except Exception as error:
        log.warning("The leaderboard is not updated: %s", redact(str(error)))


def result_of(
    context: "Context", outcome: Mapping[str, Any], run: "RunFolder | None", summary: "Summary | None"
) -> dict[str, Any]:
    """The group's output. It has the same keys however the run ended."""
    from airflow_compass.report.result import totals

    models = run.plan_header()[0].models if run and summary else {}
    return {
        **outcome,
        "url": page_url(context["ti"]),
        "scores": totals(summary) if summary else {},
        "models": {name: {"source": model.source, "fingerprint": model.fingerprint} for name, model in models.items()},
        "run": str(run.location) if run else None,
        "report": str(run.report) if run and summary else None,
    }


def store_result(context: "Context", task_id: str, result: Mapping[str, Any]) -> None:
    """Make it the output of a gate task that will not return it. Airflow itself stores only what succeeds."""
    from airflow.sdk.execution_time.xcom import XCom

    task = context["ti"]
    map_index = -1 if task.map_index is None else task.map_index
    try:
        for key, value in {**result, "return_value": dict(result)}.items():
            XCom.set(key, value, dag_id=task.dag_id, task_id=task_id, run_id=task.run_id, map_index=map_index)
    except Exception as error:
        log.error("The result is not stored for the tasks that follow: %s", redact(str(error)))


def describe_assets(outlets: Iterable[Any], context: "Context", summary: "Summary", result: Mapping[str, Any]) -> None:
    """Airflow sends the events only if the task succeeds."""
    extra = {"name": summary.name, "complete": summary.complete, **result}
    if sum(map(len, result["scores"].values())) > _MOST_SCORES_IN_AN_EVENT:
        del extra["scores"]
    for outlet in outlets:
        if isinstance(outlet, Asset):
            context["outlet_events"][outlet].extra.update(extra)


def notify(
    notifiers: Notifiers,
    context: "Context",
    result: Mapping[str, Any],
    summary: "Summary | None",
    notes: Sequence[str] = (),
) -> None:
    """Call each with `compass` in its context. One that fails changes no verdict, and stops no other."""
    from airflow_compass.report.message import Message

    for notifier in notifiers:
        message = Message.about(result, summary, notes)
        try:
            # A notifier renders its templates in place.
            copy.copy(notifier)({**context, "compass": message})
        except (Exception, SystemExit) as error:
            log.error("%s sent nothing: %s", type(notifier).__name__, redact(str(error)))
