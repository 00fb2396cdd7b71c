"""Metrics that are computed from sums over samples, and so are exact however the samples were sharded."""

import math
from collections.abc import Sequence

from airflow_compass.records.scorers import Metric

# Beyond this, the exponential overflows.
_LARGEST_LOSS = 700


def pooled_value(metric: Metric, sums: Sequence[float]) -> float:
    """Return the metric's score, given the sums of the samples' counts."""
    if metric.total in ("bleu", "chrf"):
        # sacreBLEU is slow to import.
        from airflow_compass.scoring.bleu import corpus_score

        return corpus_score(metric, sums)
    ratio = sums[0] / sums[1] if sums[1] else 0.0
    if metric.total == "perplexity":
        return math.exp(min(ratio, _LARGEST_LOSS))
    if metric.total == "bits_per_byte":
        return ratio / math.log(2)
    return 100 * ratio
