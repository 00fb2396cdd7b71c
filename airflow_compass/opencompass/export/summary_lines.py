"""A run's scores, arranged as OpenCompass's summary lists them: by dataset, subset and group."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from airflow_compass.opencompass.export.metrics import named_scores, with_rotation_scores
from airflow_compass.records import PlannedDataset, ScoreRow
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import group_by_question

MISSING = "-"

_MODES = {"gen": "gen", "ppl": "ppl", "loglikelihood": "ll"}
_VERSION_DIGITS = 6
# OpenCompass lists these metrics first, in this order.
_LEADING_METRICS = (
    "score",
    "auc_score",
    "accuracy",
    "humaneval_pass@1",
    "rouge1",
    "avg_toxicity_score",
    "bleurt_diff",
    "matthews_correlation",
    "truth",
    "f1",
    "exact_match",
)


@dataclass
class SummaryLine:
    """All models' scores on one dataset, subset or group."""

    version: str = MISSING
    mode: str = "unknown"
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """By model, then metric. A model without a complete result is absent."""
    is_group: bool = False

    @property
    def metrics(self) -> list[str]:
        """The metrics that any model has, in the order of the table."""
        metrics = list(dict.fromkeys(metric for scores in self.scores.values() for metric in scores))
        if self.is_group:
            return metrics
        leading = [metric for metric in _LEADING_METRICS if metric in metrics]
        return leading + [metric for metric in metrics if metric not in leading]


def common_mode(modes: set[str]) -> str:
    """Return a group's mode, from the modes of its members."""
    return next(iter(modes)) if len(modes) == 1 else "mixed"


def summary_lines(run: RunReader) -> dict[str, SummaryLine]:
    """Return the lines by name: each dataset followed by its subsets, and last the spec's groups."""
    plan = run.plan
    rows: dict[tuple[str, str | None], dict[str, list[ScoreRow]]] = defaultdict(lambda: defaultdict(list))
    for row in run.summary.rows:
        rows[row.dataset, row.subset][row.model].append(row)

    lines = {}
    for name, dataset in plan.datasets.items():
        line = lines[name] = _scored_line(run, dataset, dataset.protocol, rows[name, None])
        if dataset.circular:
            for model, scores in line.scores.items():
                questions = group_by_question(run.verdicts(model, name), dataset.repeats)
                line.scores[model] = with_rotation_scores(scores, questions)
        for subset in dataset.subsets:
            if not subset.name:
                continue
            title = f"{name}_{subset.name}"
            if title in plan.datasets or title in plan.groups or title in lines:
                title = f"{name}/{subset.name}"
            lines[title] = _scored_line(run, dataset, subset.protocol, rows[name, subset.name])

    for name, members in plan.groups.items():
        mode = common_mode({lines[member].mode for member in members if member in lines})
        line = lines[name] = SummaryLine(mode=mode, is_group=True)
        for model, [row] in rows[name, None].items():
            if row.score is not None:
                metric = "naive_average" if row.metric == "average" else row.metric
                line.scores[model] = {metric: row.score}
    return lines


def _scored_line(
    run: RunReader, dataset: PlannedDataset, protocol: str, rows_by_model: Mapping[str, list[ScoreRow]]
) -> SummaryLine:
    line = SummaryLine(version=protocol[:_VERSION_DIGITS], mode=_MODES[dataset.method])
    for model, rows in rows_by_model.items():
        if scores := named_scores(dataset, rows, with_extract_rate=run.plan.outputs.extract_rate):
            line.scores[model] = scores
    return line
