"""Metrics that are computed from sums over samples, and so are exact however the samples were sharded."""

import math
import re
from collections.abc import Sequence

UNBOUNDED = ("perplexity", "bits_per_byte")
"""Lower is better, and the scale has no end."""

_LARGEST_LOSS = 700


def without_turn(metric: str) -> str:
    """The scorer's own name for a metric of one turn: bleu for turn_2_bleu."""
    return re.sub(r"^turn_\d+_", "", metric)


def pooled_value(metric: str, totals: Sequence[float]) -> float:
    metric = without_turn(metric)
    if metric.startswith(("bleu", "chrf")):
        from airflow_compass.scoring.bleu import corpus_score

        return corpus_score(metric, totals)
    ratio = totals[0] / totals[1] if totals[1] else 0.0
    if metric == "perplexity":
        return math.exp(min(ratio, _LARGEST_LOSS))
    return ratio / math.log(2) if metric == "bits_per_byte" else 100 * ratio
