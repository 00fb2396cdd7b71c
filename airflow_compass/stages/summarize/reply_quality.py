"""The quality checks of each model's replies, which run between the summary and the gate."""

import logging
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.quality.findings import CheckedTable
from airflow_compass.quality.replies import (
    ReplyFlaws,
    describe_flaw,
    find_flawed_replies,
    flaws_of,
    reply_row,
    unclear_advice,
)
from airflow_compass.records import SampleName
from airflow_compass.records.decisions import DatasetReview, Finding, ReplyReview
from airflow_compass.results.reader import RunReader, shards_by_pair
from airflow_compass.store.run_metadata import RunMetadata, scores_digest

log = logging.getLogger(__name__)


@dataclass
class _ReplyTable:
    """What the checks need of one model's replies to one dataset. Failed samples are left out."""

    names: list[SampleName] = field(default_factory=list)
    flaws: list[ReplyFlaws] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Filled only where a user's suite will read them."""


def review_replies(run: RunReader, metadata: RunMetadata) -> bool:
    """Check the replies and store the findings, unless that was done for these very scores.

    Returns whether the run's findings have changed.
    """
    scores = scores_digest(run.summary)
    earlier_review = metadata.reply_review()
    if earlier_review and earlier_review.scores == scores:
        return False
    dataset_reviews = metadata.dataset_reviews(run.plan)
    findings = []
    for model in run.plan.models:
        for _, dataset in shards_by_pair(run.shards_of(model)):
            findings += _check_replies(run, model, dataset, dataset_reviews.get(dataset))
    metadata.write_reply_review(ReplyReview(scores=scores, findings=findings))
    for finding in findings:
        log.warning("%s", finding)
    earlier_findings = earlier_review.findings if earlier_review else []
    return findings != earlier_findings


def _check_replies(run: RunReader, model: str, dataset: str, review: DatasetReview | None) -> list[Finding]:
    plan = run.plan
    user_suites = review.suites if review else {}
    # Likelihoods cannot be empty, cut off or looping, so they are not worth reading.
    if plan.datasets[dataset].method != "gen" and not user_suites:
        return []
    replies = _read_replies(run, model, dataset, with_rows=bool(user_suites))
    if not replies.names:
        return []

    table = CheckedTable(dataset, model, len(replies.names), row_name=lambda position: str(replies.names[position]))
    cache_root = run.folder.cache_root(plan.cache_dir)
    is_gated = any(gate.model == model for gate in plan.gates)
    may_block = is_gated or not plan.models[model].spec.optional
    shares = plan.quality.max_share
    findings = []
    for check, positions in find_flawed_replies(replies.flaws, shares, cache_root).items():
        blocks = may_block and check in plan.quality.block
        flaw = describe_flaw(check, shares)
        if check == "unclear":
            flaw += f", so {unclear_advice(plan.datasets[dataset].scorer.reader)}"
        findings.append(table.built_in_finding(check, flaw, positions, blocks=blocks))
    for spec in plan.quality.suites_for(dataset):
        if spec.of == "replies":
            suite = user_suites[spec.path]
            findings += table.user_suite_findings(spec, suite, replies.rows, cache_root, may_block=may_block)
    return findings


def _read_replies(run: RunReader, model: str, dataset: str, *, with_rows: bool) -> _ReplyTable:
    replies = _ReplyTable()
    # Replies with the same flaws share one dict, which saves most of the memory.
    distinct_flaws: dict[tuple[bool, ...], ReplyFlaws] = {}
    for reply, verdict in run.scored_replies(model, dataset):
        if verdict.status == "failed":
            continue
        flaws = flaws_of(reply, verdict)
        replies.names.append(verdict.name)
        replies.flaws.append(distinct_flaws.setdefault(tuple(flaws.values()), flaws))
        if with_rows:
            replies.rows.append(reply_row(reply, verdict))
    return replies
