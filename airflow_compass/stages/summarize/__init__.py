"""Summarize: publish what is complete, and name the shards that are not."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from airflow_compass.errors import IncompleteError
from airflow_compass.records import Judgment, PlanHeader, Shard, ShardProblem, Summary, Verdict
from airflow_compass.report import write_report
from airflow_compass.results.listeners import RunListener
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import describe_failures, questions, shard_names
from airflow_compass.results.usage import run_usage
from airflow_compass.stages.evaluate import failures_among
from airflow_compass.stages.summarize.cascades import CascadeCount
from airflow_compass.stages.summarize.reply_quality import review_replies
from airflow_compass.stages.summarize.score_rows import Pair, group_rows

_MOST_SHARDS_NAMED = 20


def summarize_run(run: RunReader, listeners: Sequence[RunListener] = ()) -> Summary:
    """Total the verdicts, store the summary and the report, tell the listeners, and check the replies' quality."""
    plan = run.plan
    pairs = {
        (model, name): Pair(plan.models[model], plan.datasets[name], plan.tolerated_failures(name))
        for model, name in dict.fromkeys((shard.model, piece.dataset) for shard in run.shards for piece in shard.pieces)
    }
    cascades = {
        key: CascadeCount(key[0], own.dataset) for key, own in pairs.items() if own.dataset.scorer.name == "cascade"
    }
    judgments: dict[str, Judgment] = {}

    def note(shard: Shard, verdict: Verdict) -> None:
        for own in verdict.judgments:
            judgments[own.key] = own.model_copy(update={"reasoning": ""})
        if count := cascades.get((shard.model, verdict.name.dataset)):
            count.add(verdict)

    problems = [(shard, _add_shard(run, shard, pairs, note)) for shard in run.shards]
    rows = [row for pair in pairs.values() for row in pair.rows()]
    summary = Summary(
        run=run.folder.name,
        name=plan.name,
        location=str(run.folder.location),
        complete=all(pair.complete for pair in pairs.values()),
        rows=[*rows, *group_rows(plan.groups, rows)],
        incomplete_shards=[
            ShardProblem(
                shard=shard.id, label=shard.label, problem=problem, optional=plan.models[shard.model].spec.optional
            )
            for shard, problem in problems
            if problem and not all(pairs[shard.model, piece.dataset].complete for piece in shard.pieces)
        ],
        usage=run_usage(run, judgments.values()),
        cascades=[own for key, count in cascades.items() if pairs[key].complete and (own := count.statistics())],
        notices=plan.notices,
    )
    run.folder.write_summary(summary)
    write_report(run.folder, summary)
    summarized = run.with_summary(summary)
    for listener in listeners:
        listener.summarized(summarized)
    review_replies(summarized)
    return summary


def require_complete(summary: Summary) -> None:
    if shards := summary.blocking_shards:
        lines = [f"  {shard.label}: {shard.problem}" for shard in shards[:_MOST_SHARDS_NAMED]]
        lines += [f"  and {len(shards) - len(lines)} more"] * (len(shards) > len(lines))
        raise IncompleteError("\n".join([f"Run {summary.run} is incomplete. These shards are not done:", *lines]))


def _add_shard(
    run: RunReader,
    shard: Shard,
    pairs: dict[tuple[str, str], Pair],
    note: Callable[[Shard, Verdict], None],
) -> str | None:
    """Count what the shard has. Returns what is wrong with it, if anything."""
    plan, inference = run.plan, run.inference(shard)
    if inference is None:
        return run.folder.problem(shard) or "It has no replies: its inference did not run to the end."
    if not run.is_scored(shard):
        replies = run.shard_replies(shard) if inference.failed else ()
        for name, reply in replies:
            for tally in pairs[shard.model, name.dataset].tallies(name.subset) if reply.error is not None else ():
                tally.add_unscored_failure()
        stage = "comparison" if plan.compares(shard) else "evaluation"
        return run.folder.problem(shard) or f"Its replies are not scored: its {stage} did not run to the end."
    if flaw := _flaw(plan, shard, run.shard_verdicts(shard), pairs):
        return flaw
    failures = []
    for (dataset, subset), alike in itertools.groupby(run.shard_verdicts(shard), key=lambda verdict: verdict.name[:2]):
        pair = pairs[shard.model, dataset]
        for question in questions(alike, pair.dataset.repeats):
            for tally in pair.tallies(subset):
                tally.add_question(question)
            for verdict in question:
                note(shard, verdict)
            failures += failures_among(question)
    return describe_failures(failures) if failures else None


def _flaw(
    plan: PlanHeader, shard: Shard, verdicts: Iterable[Verdict], pairs: dict[tuple[str, str], Pair]
) -> str | None:
    for name, verdict in itertools.zip_longest(shard_names(plan, shard), verdicts):
        if verdict is None or verdict.name != name:
            return f"Its verdicts do not match the plan, from {name or verdict.name} on. Run its evaluation again."
        pair = pairs[shard.model, verdict.name.dataset]
        pair.metrics = pair.metrics or list(verdict.scores)
        if verdict.scores and verdict.scores.keys() != set(pair.metrics):
            return (
                f"The scorer returned {list(verdict.scores)} for {verdict.name}, but {pair.metrics} before. "
                "It must return the same keys for each sample."
            )
    return None
