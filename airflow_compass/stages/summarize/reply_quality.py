"""Checks of each model's replies, between the summary and the gate."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.quality.replies import flaws_of, reply_checks, reply_row
from airflow_compass.quality.suites import Inspection
from airflow_compass.records import PlanHeader, SampleName
from airflow_compass.records.decisions import DatasetReview, Finding, ReplyReview
from airflow_compass.report import write_report
from airflow_compass.results.reader import RunReader
from airflow_compass.store import RunFolder
from airflow_compass.store.run_metadata import RunMetadata, scores_digest

log = logging.getLogger(__name__)


@dataclass
class _Replies:
    names: list[SampleName] = field(default_factory=list)
    flaws: list[dict[str, bool]] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Only where a user's suite will read them."""


def review_replies(run: RunReader) -> None:
    """Leave the findings in the store and in the report, unless they are there for these very scores."""
    plan, summary = run.plan, run.summary
    notes, scores = RunMetadata(run.folder), scores_digest(summary)
    if (earlier := notes.reply_review()) and earlier.scores == scores:
        return
    reviews = notes.dataset_reviews(plan)
    findings = [
        finding
        for model in plan.models
        for dataset, replies in _gather(run, model, reviews)
        for finding in _findings(run.folder, plan, model, dataset, replies, reviews)
    ]
    notes.write_reply_review(ReplyReview(scores=scores, findings=findings))
    for finding in findings:
        log.warning("%s", finding)
    if findings or earlier:
        write_report(run.folder, summary)


def _gather(run: RunReader, model: str, reviews: Mapping[str, DatasetReview]) -> Iterator[tuple[str, _Replies]]:
    """Yield what the checks need of a model's replies, one dataset at a time."""
    shared: dict[tuple[bool, ...], dict[str, bool]] = {}
    for dataset in dict.fromkeys(piece.dataset for shard in run.shards_of(model) for piece in shard.pieces):
        has_suites = dataset in reviews and bool(reviews[dataset].suites)
        # Likelihoods cannot be empty, cut off or looping, so they are not worth reading.
        if run.plan.datasets[dataset].method != "gen" and not has_suites:
            continue
        replies = _Replies()
        for reply, verdict in run.scored_replies(model, dataset):
            if verdict.status == "failed":
                continue
            flaws = flaws_of(reply, verdict)
            replies.names.append(verdict.name)
            replies.flaws.append(shared.setdefault(tuple(flaws.values()), flaws))
            if has_suites:
                replies.rows.append(reply_row(reply, verdict))
        if replies.names:
            yield dataset, replies


def _findings(
    run: RunFolder, plan: PlanHeader, model: str, dataset: str, replies: _Replies, reviews: Mapping[str, DatasetReview]
) -> Iterator[Finding]:
    inspection = Inspection(dataset, model, run.cache_root(plan.cache_dir), lambda at: str(replies.names[at]))
    may_block = not plan.models[model].spec.optional or any(gate.model == model for gate in plan.gates)
    if checks := reply_checks(replies.flaws, plan.quality.max_share, plan.quality.block if may_block else ()):
        yield from inspection.built_in(checks, replies.flaws)
    for given in plan.quality.suites:
        if given.of == "replies" and dataset in (given.datasets or [dataset]):
            yield from inspection.users(given, reviews[dataset].suites[given.path], replies.rows, may_block=may_block)
