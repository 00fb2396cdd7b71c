"""Checks of each model's replies, between the summary and the gate."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.quality.replies import flaws_of, reply_checks, reply_row
from airflow_compass.quality.suites import Inspection
from airflow_compass.records import PlanHeader, Reply, SampleName, Shard, Summary, Verdict
from airflow_compass.records.decisions import DatasetReview, Finding, ReplyReview
from airflow_compass.report import write_report
from airflow_compass.store import RunFolder
from airflow_compass.store.run_metadata import RunMetadata, scores_digest

log = logging.getLogger(__name__)


@dataclass
class _Replies:
    names: list[SampleName] = field(default_factory=list)
    flaws: list[dict[str, bool]] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Only where a user's suite will read them."""


def review_replies(run: RunFolder, plan: PlanHeader, shards: Iterable[Shard], summary: Summary) -> None:
    """Leave the findings in the store and in the report, unless they are there for these very scores."""
    notes, scores = RunMetadata(run), scores_digest(summary)
    if (earlier := notes.reply_review()) and earlier.scores == scores:
        return
    reviews = notes.dataset_reviews(plan)
    by_model = defaultdict(list)
    for shard in shards:
        by_model[shard.model].append(shard)
    findings = [
        finding
        for model, own in by_model.items()
        for dataset, replies in _gather(run, plan, own, reviews)
        for finding in _findings(run, plan, model, dataset, replies, reviews)
    ]
    notes.write_reply_review(ReplyReview(scores=scores, findings=findings))
    for finding in findings:
        log.warning("%s", finding)
    if findings or earlier:
        write_report(run, summary)


def _gather(
    run: RunFolder, plan: PlanHeader, shards: Sequence[Shard], reviews: Mapping[str, DatasetReview]
) -> Iterator[tuple[str, _Replies]]:
    """One dataset at a time. A dataset's shards follow each other."""
    with_suites = {name for name, review in reviews.items() if review.suites}
    # Likelihoods cannot be empty, cut off or looping, so they are not worth reading.
    wanted = with_suites | {name for name, dataset in plan.datasets.items() if dataset.method == "gen"}
    shared: dict[tuple[bool, ...], dict[str, bool]] = {}
    for dataset, scored in itertools.groupby(_scored(run, shards, wanted), key=lambda own: own[1].name.dataset):
        replies = _Replies()
        for reply, verdict in scored:
            flaws = flaws_of(reply, verdict)
            replies.names.append(verdict.name)
            replies.flaws.append(shared.setdefault(tuple(flaws.values()), flaws))
            if dataset in with_suites:
                replies.rows.append(reply_row(reply, verdict))
        yield dataset, replies


def _scored(run: RunFolder, shards: Sequence[Shard], wanted: Collection[str]) -> Iterator[tuple[Reply, Verdict]]:
    for shard in shards:
        inference = run.inference(shard) if any(piece.dataset in wanted for piece in shard.pieces) else None
        if inference and (verdicts := run.verdicts(shard, inference)):
            for reply, verdict in zip(inference.replies, verdicts, strict=False):
                if verdict.status != "failed" and verdict.name.dataset in wanted:
                    yield reply, verdict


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
