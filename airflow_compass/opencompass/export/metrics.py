"""A dataset's scores, under OpenCompass's names for the metrics."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from airflow_compass.records import PlannedDataset, ScoreRow, Verdict
from airflow_compass.scoring.choice import CIRCULAR
from airflow_compass.stats.repeats import estimators

_CIRCULAR_NAMES = {"accuracy": "acc_circular", CIRCULAR: "perf_circular"}
_G_PASS_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


def named_scores(dataset: PlannedDataset, rows: Sequence[ScoreRow], *, with_extract_rate: bool) -> dict[str, float]:
    """Return the scores in one model's rows on a dataset or a subset. It is empty if they are incomplete."""
    scores = {row.metric: row.score for row in rows if row.score is not None}
    if not scores:
        return {}
    if dataset.circular:
        scores = {_CIRCULAR_NAMES.get(metric, metric): score for metric, score in reversed(scores.items())}
    elif dataset.repeats > 1:
        scores = _repeated_run_scores(dataset, scores)
    if with_extract_rate:
        row = rows[0]
        replies = row.samples * row.repeats - row.failed
        scores["extract_rate"] = 100 - 100 * row.unanswered / replies
    return scores


def _repeated_run_scores(dataset: PlannedDataset, scores: Mapping[str, float]) -> dict[str, float]:
    """Name the means as averages of runs, and list each G-Pass score twice, as OpenCompass does."""
    from_repeats = {f"avg@{dataset.repeats}", *estimators(dataset.repeats, dataset.k)} - set(dataset.metrics)
    means = {
        f"{metric} ({dataset.repeats} runs average)": score
        for metric, score in scores.items()
        if metric not in from_repeats
    }
    g_pass = g_pass_scores(dataset, scores)
    prefix = dataset.name.partition("_")[0]
    return means | {f"{prefix}/{metric}": score for metric, score in g_pass.items()} | g_pass


def has_g_pass(dataset: PlannedDataset) -> bool:
    """Whether OpenCompass would report G-Pass for the dataset."""
    return any(k > 1 for k in dataset.k)


def g_pass_scores(dataset: PlannedDataset, scores: Mapping[str, float]) -> dict[str, float]:
    """Return G-Pass at each of OpenCompass's shares. Where we report none for a share, it equals pass@k."""
    g_pass: dict[str, float] = {}
    if not has_g_pass(dataset):
        return g_pass
    for k in dataset.k:
        if f"pass@{k}" not in scores:
            continue
        for share in _G_PASS_SHARES:
            metric = f"G-Pass@{k}_{share}"
            g_pass[metric] = scores.get(metric, scores[f"pass@{k}"])
        g_pass[f"mG-Pass@{k}"] = scores.get(f"mG-Pass@{k}", 0.0)
    return g_pass


def with_rotation_scores(scores: Mapping[str, float], questions: Iterable[Sequence[Verdict]]) -> dict[str, float]:
    """Add to a circular dataset's scores those that only the verdicts on each question's rotations can tell."""
    accuracies = [
        [verdict.scores.get("accuracy", 0.0) for verdict in rotations]
        for rotations in questions
        if rotations[0].status != "failed"
    ]
    unrotated = 100 * fmean(question[0] for question in accuracies)
    all_scores = {"acc_origin": unrotated, "acc_circular": scores["acc_circular"], "perf_origin": unrotated}
    for count in range(1, len(accuracies[0])):
        all_scores[f"more_{count}_circular"] = 100 * fmean(sum(question) >= count for question in accuracies)
    return {**all_scores, **scores}
