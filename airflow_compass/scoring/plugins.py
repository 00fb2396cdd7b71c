"""Scorers that other packages add, through the entry point group `airflow_compass.scorers`."""

import inspect
import itertools
import math
import numbers
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from airflow_compass.digest import digest, file_sha256
from airflow_compass.entry_points import describe_plugin, import_plugin
from airflow_compass.errors import CompassError, InputError, describe_user_error
from airflow_compass.records import PlannedScorer, Sample, ToolCall
from airflow_compass.records.scorers import Metric
from airflow_compass.redaction import redact
from airflow_compass.scoring.base import Attempt, BatchScorer, Counts, Score, Scorer
from airflow_compass.user_code import as_share


def load(candidates: Sequence[EntryPoint]) -> tuple[type[Scorer], str]:
    """Import the class behind one name, and return it with a version that changes with its package's version or files.

    Raises:
        InputError: If several packages offer the name, or it does not import, or is no complete subclass of `Scorer`.
    """
    scorer_class = import_plugin("scorer", candidates)
    [plugin] = candidates
    subject = describe_plugin("scorer", plugin)
    if not (inspect.isclass(scorer_class) and issubclass(scorer_class, Scorer)):
        raise InputError(f"{subject} is no subclass of airflow_compass.scoring.Scorer.")
    if inspect.isabstract(scorer_class):
        raise InputError(f"{subject} must implement {', '.join(sorted(scorer_class.__abstractmethods__))}.")
    # The class may be a re-export, or inherit its work from yet another package.
    modules = [plugin.module, *(base.__module__ for base in scorer_class.__mro__ if issubclass(base, Scorer))]
    sources = dict.fromkeys(_source_of(name) for name in modules if name.partition(".")[0] != "airflow_compass")
    contents = [_content_digest(source) for source in sources if source]
    release = plugin.dist.version if plugin.dist else None
    return scorer_class, digest(scorer_class.VERSION, plugin.value, release, contents)


def _source_of(module_name: str) -> Path | None:
    """Return the folder of the outermost package around an imported module, or its file if it stands alone."""
    for name in itertools.accumulate(module_name.split("."), "{}.{}".format):
        module = sys.modules.get(name)
        # A namespace package has no file, and holds other people's code too.
        if file := getattr(module, "__file__", None):
            return Path(file).parent if hasattr(module, "__path__") else Path(file)
    return None


@cache
def _content_digest(source: Path) -> str:
    """Digest a file or a folder. This is done once, since a process goes on running the code that it imported."""
    if source.is_file():
        return file_sha256(source)
    hashes = {}
    for file in source.rglob("*"):
        path = file.relative_to(source)
        if file.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in path.parts):
            hashes[path.as_posix()] = file_sha256(file)
    return digest(hashes)


class PluginScorer(BatchScorer):
    """Runs a plugin and holds it to what it declares, so that a fault in it fails a sample and bends no score."""

    def __init__(self, scorer_class: type[Scorer], planned: PlannedScorer) -> None:
        self._name = planned.name
        try:
            self._plugin = plugin = scorer_class(planned)
            self.settings, self.traits, self.methods = plugin.settings, plugin.traits, plugin.methods
        except CompassError:
            raise
        except Exception as error:
            raise InputError(f"The scorer {self._name} does not start: {redact(describe_user_error(error))}") from None
        self.reads_row, self.needs_reference = plugin.reads_row, plugin.needs_reference
        self.reads_calls = plugin.reads_calls
        self.declared_metrics = plugin.declared_metrics
        if not _are_metrics(self.declared_metrics) or plugin.metrics != self.metrics:
            raise InputError(
                f"The scorer {self._name} must give its metrics as declared_metrics = (Metric(name=...), ...), "
                "each with a different name."
            )

    def parts(self) -> Sequence[Scorer]:
        return [self._plugin]

    def objection(self, sample: Sample) -> str | None:
        if objection := self._plugin.objection(sample):
            return objection
        # Tried here, so that a fault in it shows in `plan`, before any reply is bought.
        self.counts_without_answer(sample)
        return None

    def require_tools(self, samples: Sequence[Sample]) -> None:
        self._plugin.require_tools(samples)

    def right_reply(self, sample: Sample) -> str | None:
        return self._plugin.right_reply(sample)

    def right_calls(self, sample: Sample) -> list[ToolCall]:
        return self._plugin.right_calls(sample)

    def answer_form(self, sample: Sample) -> str | None:
        return self._plugin.answer_form(sample)

    def counts_without_answer(self, sample: Sample) -> Counts:
        counts = self._plugin.counts_without_answer(sample)
        if problem := self._problem_with_counts(counts):
            raise InputError(
                f"The scorer {self._name} returned {counts!r:.200} from counts_without_answer. {problem} "
                "Otherwise a sample with no answer would drop out of the score."
            )
        return counts

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        scores_one_by_one = type(self._plugin).score_all is Scorer.score_all
        batches = ([attempt] for attempt in attempts) if scores_one_by_one else [list(attempts)]
        for batch in batches:
            yield from self._score_batch(batch)

    def _score_batch(self, attempts: Sequence[Attempt]) -> list[Score]:
        try:
            scores = list(self._plugin.score_all(attempts))
        except (Exception, SystemExit) as error:
            return [Score(error=f"The scorer {self._name} raised {describe_user_error(error)}")] * len(attempts)
        if len(scores) != len(attempts):
            problem = f"The scorer {self._name} returned {len(scores)} scores for {len(attempts)} replies."
            return [Score(error=problem)] * len(attempts)
        return [self._check(score) for score in scores]

    def _check(self, score: Any) -> Score:
        """Return the score with its values in the declared order, or a failure that says what is wrong with it."""
        if not isinstance(score, Score):
            return Score(error=f"The scorer {self._name} returned {score!r:.200}. It must return a Score.")
        if score.error is not None:
            return Score(error=score.error, judgments=score.judgments)
        if not score.values:
            return score
        if problem := self._problem_with_values(score) or self._problem_with_counts(score.counts):
            returned = f"the values {score.values!r:.200} and the counts {score.counts!r:.200}"
            return Score(error=f"The scorer {self._name} returned {returned}. {problem}")
        return replace(score, values={name: float(as_share(score.values[name]) or 0) for name in self.metrics})

    def _problem_with_values(self, score: Score) -> str | None:
        if set(score.values) != set(self.metrics) or None in map(as_share, score.values.values()):
            return f"It must give a value from 0 to 1 for each of its metrics: {', '.join(self.metrics)}."
        if (score.unclear and not score.unanswered) or (score.unanswered and score.values[self.metrics[0]]):
            return "A reply without an answer has no values, or else unanswered=True and a primary value of 0."
        if not score.graded and as_share(score.values[self.metrics[0]]) not in (0, 1):
            return "A primary value between 0 and 1 needs graded=True."
        return None

    def _problem_with_counts(self, counts: Counts) -> str | None:
        summed = [metric for metric in self.declared_metrics if metric.total != "mean"]
        if set(counts) != {metric.name for metric in summed}:
            return f"It must give counts for just the metrics that are no mean: {[metric.name for metric in summed]}."
        for metric in summed:
            if metric.total == "ratio" and not _is_ratio(counts[metric.name]):
                return f"The counts of {metric.name} must be [earned, weight], where 0 <= earned <= weight."
        return None


def _are_metrics(metrics: Any) -> bool:
    if not isinstance(metrics, tuple) or not all(isinstance(metric, Metric) for metric in metrics):
        return False
    return 0 < len(metrics) == len({metric.name for metric in metrics})


def _is_ratio(counts: Any) -> bool:
    match counts:
        case [numbers.Real() as earned, numbers.Real() as weight]:
            return 0 <= float(earned) <= float(weight) < math.inf
    return False
