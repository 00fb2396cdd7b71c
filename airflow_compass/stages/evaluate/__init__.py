"""Evaluate: score each of a shard's replies."""

import itertools
import logging
from collections.abc import Iterable, Iterator

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.progress import LogProgress, OpenProgress
from airflow_compass.read_ahead import read_ahead
from airflow_compass.records import Access, Plan, Reply, SampleName, Shard, Status, Verdict
from airflow_compass.redaction import redact
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import group_by_question, require_tolerable
from airflow_compass.scoring import Attempt, Score, Scorer, open_scorer
from airflow_compass.scoring.choice import CIRCULAR
from airflow_compass.scoring.pinned import is_outdated
from airflow_compass.stages.evaluate.judging import ShardJudge
from airflow_compass.stages.problems import noting_problems
from airflow_compass.store import RunFolder

log = logging.getLogger(__name__)


def evaluate_shard(
    run: RunFolder,
    plan: Plan,
    shard: Shard,
    backends: BackendPool | None = None,
    open_progress: OpenProgress = LogProgress,
) -> None:
    """Store a verdict on each of the shard's replies.

    Where the plan says that the shard `compares`, its baseline's inference must have ended too.

    Raises:
        IncompleteError: If the shard has no replies, or more samples fail than `allow_failed` permits.
    """
    reader = RunReader(run, plan)
    inference = reader.require_replies(shard)
    # Where an earlier release planned the run, its scorer is gone. Verdicts of two versions must not meet in a score.
    is_scorer_gone = any(is_outdated(plan.datasets[piece.dataset].scorer) for piece in shard.pieces)
    if is_scorer_gone and reader.is_scored(shard) and not failures_among(reader.shard_verdicts(shard)):
        log.warning("%s keeps the verdicts of the release that planned it. Plan again for new ones.", shard.label)
        return
    judge = None
    if plan.is_judged(shard):
        judge = ShardJudge(run, plan, shard, backends or BackendPool(lambda _: Access()), open_progress)
    failures: list[tuple[SampleName, str]] = []

    def note_failure(verdict: Verdict) -> Verdict:
        if verdict.error is not None:
            failures.append((verdict.name, verdict.error))
        return verdict

    with noting_problems(run, shard):
        run.write_verdicts(shard, inference.content, map(note_failure, shard_verdicts(reader, shard, judge)))
    retryable = judge.failure.retryable if judge and judge.failure else True
    require_tolerable(plan, shard, failures, retryable=retryable)


def scores_last(plan: Plan, shard: Shard) -> bool:
    """Whether a process that runs all shards should score this one only when all are inferred.

    It then has its baseline's replies, and a local judge and the models do not take turns at being loaded.
    """
    has_local_judge = plan.judge is not None and plan.judge.loads_weights
    return plan.compares(shard) or (has_local_judge and plan.is_judged(shard))


def shard_verdicts(run: RunReader, shard: Shard, judge: ShardJudge | None) -> Iterator[Verdict]:
    """Score the shard's replies, in their order."""
    baseline_replies = _baseline_replies(run, shard)
    attempts = (
        (name, Attempt(sample, reply, name, rival=baseline_replies.get(name)))
        for name, sample, reply in read_ahead(run.answered_samples(shard))
    )
    for dataset, group in itertools.groupby(attempts, key=lambda name_and_attempt: name_and_attempt[0].dataset):
        planned = run.plan.datasets[dataset]
        scorer = open_scorer(planned.scorer)
        if judge:
            scorer.consult(judge)
        verdicts = _verdicts(scorer, group)
        if planned.circular:
            verdicts = _require_all_rotations(verdicts, planned.repeats)
        yield from read_ahead(verdicts)


def _baseline_replies(run: RunReader, shard: Shard) -> dict[SampleName, Reply]:
    """Return the baselines' replies to the shard's samples, for the datasets that are judged against one."""
    replies: dict[SampleName, Reply] = {}
    for piece in shard.pieces:
        baseline = run.plan.datasets[piece.dataset].baseline
        if baseline is None:
            continue
        for other in run.shards_of(baseline, piece.dataset):
            if any(piece.overlaps(other_piece) for other_piece in other.pieces):
                replies.update((name, reply) for name, _, reply in run.answered_samples(other, piece.dataset))
    return replies


def failures_among(verdicts: Iterable[Verdict]) -> list[tuple[SampleName, str]]:
    """Return the name and the error of each sample that failed."""
    return [(verdict.name, verdict.error) for verdict in verdicts if verdict.error is not None]


def _verdicts(scorer: Scorer, attempts: Iterable[tuple[SampleName, Attempt]]) -> Iterator[Verdict]:
    # A scorer may read ahead, to run programs or ask a judge about many replies at once.
    attempts, ahead = itertools.tee(attempts)
    scores = read_ahead(scorer.score_all(attempt for _, attempt in ahead if scorer.takes(attempt)))
    for name, attempt in attempts:
        reply = attempt.reply
        score = next(scores) if scorer.takes(attempt) else Score(error=reply.error)
        turns = [*reply.earlier, reply]
        cut_off_turns = [turn for turn in turns if turn.cut_off]
        yield Verdict(
            name=name,
            status=_status(score),
            scores=score.values,
            extracted=score.extracted,
            unclear=score.unclear,
            cut_off=bool(cut_off_turns),
            cut_off_reasoning=any(turn.shows_reasoning for turn in cut_off_turns),
            dropped_examples=reply.dropped_examples,
            error=None if score.error is None else redact(score.error),
            note=score.note,
            counts=score.counts if score.values else scorer.counts_without_answer(attempt.sample),
            judgments=score.judgments,
            steps=score.steps,
            served_models=tuple(sorted({turn.served_model for turn in turns if turn.served_model})),
            temperature_refused="temperature" in (reply.refused_fields or ()),
            system_fingerprints=tuple(sorted({turn.system_fingerprint for turn in turns if turn.system_fingerprint})),
        )


def _require_all_rotations(verdicts: Iterable[Verdict], rotations: int) -> Iterator[Verdict]:
    """Count a question as right only if each rotation of its options is, and as failed if any of them failed."""
    for question in group_by_question(verdicts, rotations):
        error = next((verdict.error for verdict in question if verdict.error is not None), None)
        for verdict in question:
            if error is not None:
                yield Verdict(name=verdict.name, status="failed", error=error)
            elif verdict.status == "correct" and any(other.status != "correct" for other in question):
                missed = {"status": "wrong", "scores": verdict.scores | {CIRCULAR: 0.0}}
                yield verdict.model_copy(update={**missed, "note": "Another order of the options was missed."})
            else:
                yield verdict


def _status(score: Score) -> Status:
    if score.error is not None:
        return "failed"
    if not score.has_answer:
        return "unanswered"
    if score.graded:
        return "scored"
    return "correct" if score.primary else "wrong"
