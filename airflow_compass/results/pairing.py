"""Setting two models' scores side by side, question by question. What cannot be paired is refused."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from airflow_compass.errors import CompassError
from airflow_compass.records import Decoding, Reply, ScoreRow, Shard, Verdict
from airflow_compass.records.decisions import Comparison, ModelInRun
from airflow_compass.results.per_question_scores import Answers, Question, earned, is_pooled, pseudo_values
from airflow_compass.results.reader import RunReader, shards_by_pair
from airflow_compass.scoring.metrics import higher_is_better, is_unbounded
from airflow_compass.stats import Contrast, Corrected, Stratum

_Shares = tuple[Mapping[Question, float], float]
"""Each question's share, and the score that they must add up to."""

_ROUNDING = 1e-9


class NotComparableError(CompassError):
    """Two scores cannot be set against each other. The message is a clause that says why."""


@dataclass(frozen=True)
class Side:
    """One model in one run."""

    run: RunReader
    model: str

    def __str__(self) -> str:
        return f"{self.model} of run {self.run.folder.name}"

    @property
    def reference(self) -> ModelInRun:
        return ModelInRun(model=self.model, run=self.run.folder.name, location=str(self.run.folder.location))

    @cached_property
    def shards(self) -> list[Shard]:
        return self.run.shards_of(self.model)

    @cached_property
    def decodings(self) -> dict[str, Decoding]:
        """By dataset, for each that the model is evaluated on."""
        return {piece.dataset: piece.decoding for shard in self.shards for piece in shard.pieces}

    @cached_property
    def shards_by_dataset(self) -> dict[str, list[Shard]]:
        return {dataset: shards for (_, dataset), shards in shards_by_pair(self.shards).items()}

    def row(self, dataset: str, subset: str | None = None, metric: str | None = None) -> ScoreRow | None:
        rows = self._rows.get((dataset, subset), ())
        return next((row for row in rows if (row.metric == metric if metric else row.primary)), None)

    def direction(self, dataset: str, metric: str | None) -> bool | None:
        """Whether higher is better. None if the spec would have to say, and does not."""
        primary = self.row(dataset)
        if primary is None:
            return None
        return higher_is_better(self.run.plan.datasets[dataset], metric or primary.metric, primary.metric)

    def verdicts(self, dataset: str) -> Iterator[Verdict]:
        return self.run.verdicts(self.model, dataset)

    def replies(self, dataset: str) -> Iterator[tuple[Reply, Verdict]]:
        return self.run.scored_replies(self.model, dataset)

    @cached_property
    def _rows(self) -> dict[tuple[str, str | None], list[ScoreRow]]:
        rows = defaultdict(list)
        for row in self.run.rows_of(self.model):
            rows[row.dataset, row.subset].append(row)
        return dict(rows)


@dataclass(frozen=True)
class Pairing:
    baseline: Side
    dataset: str
    subset: str | None
    metric: str
    higher_is_better: bool
    baseline_score: float
    score: float
    contrast: Contrast
    worse: int
    better: int
    failed: int
    bounded: bool
    """Whether the scale runs from 0 to 100."""
    group: bool = False
    flips: Mapping[Question, float] = field(default_factory=dict)
    """The candidate's gain, from -1 to 1, on each question where there is one."""

    def comparison(self, corrected: Corrected) -> Comparison:
        sign = 1 if self.higher_is_better else -1
        low, high = sorted(sign * end for end in self.contrast.interval())
        corrected_low, corrected_high = sorted(sign * end for end in corrected.interval())
        shared = ("dataset", "subset", "group", "metric", "higher_is_better", "baseline_score", "score")
        return Comparison(
            **{name: getattr(self, name) for name in (*shared, "worse", "better", "failed")},
            baseline=self.baseline.reference,
            difference=sign * self.contrast.gain + 0.0,
            low=low,
            high=high,
            test=self.contrast.test,
            p_value=self.contrast.p_value(),
            family=corrected.family,
            corrected_low=corrected_low,
            corrected_high=corrected_high,
            corrected_p_value=corrected.p_value,
            samples=self.contrast.samples,
            same_model=self.contrast.same_model,
        )


def pair(baseline: Side, candidate: Side, name: str, subset: str | None = None, metric: str | None = None) -> Pairing:
    """`name` is a dataset or a group of the candidate's run."""
    plan = candidate.run.plan
    if name in plan.groups and name not in plan.datasets:
        return _pair_group(baseline, candidate, name, plan.groups[name])
    row = _complete_row(candidate, name, subset, metric)
    other = _complete_row(baseline, name, subset, row.metric)
    # Failed samples count against the candidate on both sides. Its direction holds for both.
    worst, best = (min, max) if row.higher_is_better else (max, min)
    score, baseline_score = worst(_extremes(row)), best(_extremes(other))
    if row.protocol != other.protocol:
        raise NotComparableError(
            f"{baseline} was scored under another protocol: its samples, prompt, method or scorer differ. "
            "Evaluate the baseline again under this one"
        )
    sign = 1 if row.higher_is_better else -1
    both = (_answers(candidate, row), _answers(baseline, other))
    datasets = (plan.datasets[name], baseline.run.plan.datasets[name])
    pooled, bounded = is_pooled(both[0], row.metric), not is_unbounded(datasets[0], row.metric)
    # Under a perplexity, a sample's own score is a probability, which is better where it is higher.
    upwards = row.higher_is_better or not bounded
    ours = earned(both[0], row, datasets[0], if_failed=int(not upwards))
    theirs = earned(both[1], other, datasets[1], if_failed=int(upwards))
    gains = {question: (value - theirs[question]) * (1 if upwards else -1) for question, value in ours.items()}
    shares = [pseudo_values(own, row.metric, datasets[0]) for own in both] if pooled else [ours, theirs]
    contrast = None
    if shares[0] and shares[1]:
        contrast = _paired((shares[0], score), (shares[1], baseline_score), sign, bounded=bounded)
    contrast = contrast or _unpaired(other, row, sign * (score - baseline_score))
    flips = {question: gain for question, gain in gains.items() if abs(gain) > _ROUNDING}
    worse = sum(gain < 0 for gain in flips.values())
    same_model = not flips and score == baseline_score and _same_model(baseline, candidate, name)
    return Pairing(
        baseline=baseline,
        dataset=name,
        subset=subset,
        metric=row.metric,
        higher_is_better=row.higher_is_better,
        baseline_score=baseline_score,
        score=score,
        contrast=replace(contrast, same_model=same_model),
        worse=worse,
        better=len(flips) - worse,
        failed=row.failed + other.failed,
        bounded=bounded,
        flips=flips,
    )


def _pair_group(baseline: Side, candidate: Side, name: str, weights: Mapping[str, float]) -> Pairing:
    members = [(weight, pair(baseline, candidate, dataset)) for dataset, weight in weights.items()]
    if len({member.higher_is_better for _, member in members}) > 1:
        raise NotComparableError("higher is better in some of its datasets and lower in others. Gate them apart")
    total = sum(weights.values())
    return replace(
        members[0][1],
        dataset=name,
        group=True,
        metric="mean",
        baseline_score=sum(weight * member.baseline_score for weight, member in members) / total,
        score=sum(weight * member.score for weight, member in members) / total,
        contrast=Contrast.mean_of([(weight, member.contrast) for weight, member in members]),
        worse=sum(member.worse for _, member in members),
        better=sum(member.better for _, member in members),
        failed=sum(member.failed for _, member in members),
        flips={},
    )


def _complete_row(side: Side, dataset: str, subset: str | None, metric: str | None) -> ScoreRow:
    row = side.row(dataset, subset, metric)
    if row is None:
        raise NotComparableError(f"{side} has no {metric or 'score'} on {dataset}")
    if row.score is None or row.if_failed_wrong is None or row.if_failed_right is None:
        raise NotComparableError(f"the score of {side} on {dataset} is incomplete")
    return row


def _extremes(row: ScoreRow) -> list[float]:
    """The score, were its failed samples all wrong or all right."""
    return [score for score in (row.if_failed_wrong, row.if_failed_right) if score is not None]


def _answers(side: Side, row: ScoreRow) -> Answers:
    answers = defaultdict(list)
    for verdict in side.verdicts(row.dataset):
        if row.subset in (None, verdict.name.subset):
            answers[verdict.name.subset, verdict.name.position].append(verdict)
    if len(answers) != row.samples or any(len(repeats) != row.repeats for repeats in answers.values()):
        raise NotComparableError(f"the store lacks verdicts of {side} on {row.dataset}. Run its evaluation again")
    return answers


def _paired(ours: _Shares, theirs: _Shares, sign: int, *, bounded: bool) -> Contrast | None:
    """Averaged in the way that gives back both published scores. None if no way does."""
    gains = {question: sign * (value - theirs[0][question]) for question, value in ours[0].items()}
    subsets = defaultdict(list)
    for question in gains:
        subsets[question[0]].append(question)
    for strata in ([list(gains)], list(subsets.values())):
        if all(math.isclose(_percent(values, strata), score, abs_tol=1e-7) for values, score in (ours, theirs)):
            parts = [Stratum.of(map(gains.__getitem__, stratum), bounded=bounded) for stratum in strata]
            return Contrast.mean_of([(1, Contrast((part,))) for part in parts])
    return None


def _percent(values: Mapping[Question, float], strata: list[list[Question]]) -> float:
    return 100 * sum(math.fsum(map(values.__getitem__, stratum)) / len(stratum) for stratum in strata) / len(strata)


def _unpaired(baseline: ScoreRow, candidate: ScoreRow, gain: float) -> Contrast:
    reaches = []
    for row in (baseline, candidate):
        if row.score is None or row.low is None or row.high is None or not math.isfinite(row.high - row.low):
            raise NotComparableError(f"{row.metric} has no interval to test by. Gate it with min_score or max_score")
        reaches.append(max(row.high - row.score, row.score - row.low))
    return Contrast((Stratum.unpaired(candidate.samples, gain, reaches),))


def _same_model(baseline: Side, candidate: Side, dataset: str) -> bool:
    ours, theirs = candidate.run.plan.models[candidate.model], baseline.run.plan.models[baseline.model]
    # Without a revision, anything may stand behind an API's name.
    pinned = ours.reuse != "within_run" and ours.fingerprint == theirs.fingerprint
    return pinned and baseline.decodings[dataset] == candidate.decodings[dataset]
