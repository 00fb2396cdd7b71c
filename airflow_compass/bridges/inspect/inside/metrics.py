"""Finds a task's metrics that are the mean of its samples' scores, and gives a sample's share of each."""

import fnmatch
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from inspect_ai import Task
from inspect_ai._eval.task.results import call_metric
from inspect_ai._util.registry import registry_info, registry_params, registry_unqualified_name
from inspect_ai.scorer import SampleScore, Score, mean_score
from inspect_ai.scorer._metric import metric_scores
from inspect_ai.scorer._scorer import scorer_metrics, unique_scorer_name

_MEANS = ("inspect_ai/accuracy", "inspect_ai/mean")
# We give an interval of our own.
_SPREADS = ("inspect_ai/stderr", "inspect_ai/bootstrap_stderr", "inspect_ai/std", "inspect_ai/var")
# Inspect declares no direction, and in a task on safety an accuracy may well count the attacks that succeed.
_SCORERS_OF_RIGHT_ANSWERS = (
    *(f"inspect_ai/{name}" for name in ("answer", "choice", "exact", "f1", "includes", "match", "math", "pattern")),
    *(f"inspect_evals/{domain}_scorer" for domain in ("airline", "retail", "telecom", "banking")),
)
_GRADERS_OF_RIGHT_ANSWERS = ("inspect_ai/model_graded_qa", "inspect_ai/model_graded_fact")
# By scorer and key: our name, and whether higher is better. AgentDojo's `security` is 1 if the attack succeeded.
_KNOWN_KEYS = {
    ("inspect_evals/injection_task_scorer", "utility"): ("utility", True),
    ("inspect_evals/injection_task_scorer", "security"): ("attack_success", False),
    ("inspect_evals/user_task_scorer", "utility"): ("utility", True),
}


@dataclass(frozen=True)
class _Mean:
    scorer: Any
    scorer_name: str
    """The key of its score in a sample's `scores`."""
    key: str | None
    """Where the score is a dict: one of its keys, or a pattern of them."""
    metric: Any


class TaskMetrics:
    """The metrics of a task.

    Attributes:
        left_out: The names of those that are no mean.
    """

    def __init__(self, task: Task) -> None:
        self._means: list[_Mean] = []
        self.left_out: list[str] = []
        self._has_several_scorers = len(task.scorer or ()) > 1
        self._reduces = task.epochs_reducer != []
        scorer_names: list[str] = []
        for scorer in task.scorer or ():
            scorer_names.append(unique_scorer_name(scorer, scorer_names))
            for key, metric in _flatten(scorer_metrics(scorer)):
                if registry_info(metric).name in _MEANS:
                    self._means.append(_Mean(scorer, scorer_names[-1], key, metric))
                elif registry_info(metric).name not in _SPREADS:
                    self.left_out.append(":".join(filter(None, (key, registry_unqualified_name(metric)))))
        if headline := task.headline_metric:
            self._means.sort(key=lambda mean: not _is_headline(mean, headline))

    def directions(self) -> dict[str, bool | None]:
        """Return whether higher is better, or None if that is unknown, for each mean whose key is no pattern."""
        directions: dict[str, bool | None] = {}
        for mean in self._means:
            if not _is_pattern(mean.key):
                directions.setdefault(self._name(mean, mean.key), _higher_is_better(mean))
        return directions

    def values(self, scores: dict[str, Score]) -> dict[str, Any]:
        """Return a sample's value in each mean: None if it is unscored, and as it stands if it is no number."""
        values: dict[str, Any] = {}
        for mean in self._means:
            score = scores.get(mean.scorer_name)
            keys = [mean.key]
            if mean.key and _is_pattern(mean.key):
                keys = list(fnmatch.filter(score.value, mean.key)) if score and isinstance(score.value, dict) else []
            for key in keys:
                values.setdefault(self._name(mean, key), self._value(mean, key, score) if score else None)
        return values

    def _value(self, mean: _Mean, key: str | None, score: Score) -> Any:
        if self._reduces and metric_scores(mean.metric) != "unreduced":
            # Inspect does this even to a single epoch, which turns letters into numbers before a metric sees them.
            score = mean_score()([score])
        value = score.value
        if key is not None:
            value = value.get(key) if isinstance(value, dict) else None
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return None
        if isinstance(value, dict | list) and not registry_params(mean.metric):
            return value
        return call_metric(mean.metric, [SampleScore(score=score.model_copy(update={"value": value}))])

    def _name(self, mean: _Mean, key: str | None) -> str:
        name = key or registry_unqualified_name(mean.metric)
        name, _ = _KNOWN_KEYS.get((registry_info(mean.scorer).name, key or ""), (name, None))
        return f"{mean.scorer_name}:{name}" if self._has_several_scorers else str(name)


def _flatten(metrics: Any, key: str | None = None) -> Iterator[tuple[str | None, Any]]:
    if isinstance(metrics, dict):
        for inner_key, inner in metrics.items():
            yield from _flatten(inner, inner_key)
    elif isinstance(metrics, list | tuple):
        for inner in metrics:
            yield from _flatten(inner, key)
    else:
        yield key, metrics


def _is_pattern(key: str | None) -> bool:
    return any(character in (key or "") for character in "*?[")


def _is_headline(mean: _Mean, headline: Any) -> bool:
    return (
        headline.scorer in (None, mean.scorer_name)
        and headline.score in (None, mean.key or mean.scorer_name)
        and headline.metric in (None, registry_unqualified_name(mean.metric))
    )


def _higher_is_better(mean: _Mean) -> bool | None:
    scorer = registry_info(mean.scorer).name
    if registry_params(mean.metric):
        return None
    if mean.key:
        return _KNOWN_KEYS.get((scorer, mean.key), (None, None))[1]
    has_own_prompt = any(registry_params(mean.scorer).get(name) for name in ("template", "instructions"))
    if scorer in _SCORERS_OF_RIGHT_ANSWERS or (scorer in _GRADERS_OF_RIGHT_ANSWERS and not has_own_prompt):
        return True
    return None
