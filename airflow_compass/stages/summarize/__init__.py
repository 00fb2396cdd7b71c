"""Summarize: publish the scores that are complete, and name the shards that are not."""

from collections.abc import Sequence

from airflow_compass.errors import IncompleteError
from airflow_compass.records import Summary
from airflow_compass.report import write_html_report
from airflow_compass.results.listeners import RunListener
from airflow_compass.results.reader import RunReader
from airflow_compass.stages.summarize.reply_quality import review_replies
from airflow_compass.stages.summarize.run_totals import add_up_run
from airflow_compass.store.run_metadata import RunMetadata

_MOST_SHARDS_NAMED = 20


def summarize_run(run: RunReader, listeners: Sequence[RunListener] = ()) -> Summary:
    """Add up the verdicts, store the summary and the report, tell the listeners, and check the replies' quality.

    An incomplete run gets a summary too. `require_complete` turns that into an error.
    """
    summary = add_up_run(run)
    run.folder.write_summary(summary)
    run = run.with_summary(summary)
    metadata = RunMetadata(run.folder)
    write_html_report(run)

    for listener in listeners:
        listener.summarized(run)

    # The quality checks come last, so that a slow or broken suite does not hold back the scores.
    findings_changed = review_replies(run, metadata)
    if findings_changed:
        write_html_report(run)
    return summary


def require_complete(summary: Summary) -> None:
    """Raise `IncompleteError`, naming the shards, unless all models but the optional ones have all their scores."""
    shards = summary.blocking_shards
    if not shards:
        return
    if all(shard.withheld for shard in shards):
        lines = [f"Run {summary.run} is incomplete, and another try would end the same way:"]
    else:
        lines = [f"Run {summary.run} is incomplete. These shards are not done:"]
    lines += [f"  {shard.label}: {shard.problem}" for shard in shards[:_MOST_SHARDS_NAMED]]
    if len(shards) > _MOST_SHARDS_NAMED:
        lines.append(f"  and {len(shards) - _MOST_SHARDS_NAMED} more")
    raise IncompleteError("\n".join(lines))
