"""Metrics over a question's repeats: pass@k (Chen et al. 2021) and G-Pass@k (Liu et al. 2024)."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import ceil, comb

Estimator = Callable[[int, int], float]
"""Takes a question's number of replies and its number of right ones, and returns a value from 0 to 1."""

_DEFAULT_KS = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100)
_G_PASS_THRESHOLDS = (0.25, 0.5, 0.75, 1.0)


def estimators(repeats: int, ks: Sequence[int]) -> dict[str, Estimator]:
    """Return the estimators for a dataset's repeats, by metric name. An empty `ks` stands for the defaults."""
    pass_ks = ks or [*(k for k in _DEFAULT_KS if k < repeats), repeats]
    g_pass_ks = ks or [repeats]
    by_name: dict[str, Estimator] = {f"pass@{k}": partial(_g_pass, k, 0.0) for k in pass_ks}
    for k in g_pass_ks:
        if k > 1:
            for threshold in _G_PASS_THRESHOLDS:
                by_name[f"G-Pass@{k}_{threshold}"] = partial(_g_pass, k, threshold)
            by_name[f"mG-Pass@{k}"] = partial(_mean_g_pass, k)
    return by_name


def _g_pass(k: int, threshold: float, replies: int, right: int) -> float:
    # There are fewer than k replies only where some failed.
    k = min(k, replies)
    return _chance_of_at_least(max(1, ceil(k * threshold)), k, replies, right)


def _mean_g_pass(k: int, replies: int, right: int) -> float:
    k = min(k, replies)
    return 2 / k * sum(_chance_of_at_least(needed, k, replies, right) for needed in range(ceil(k / 2) + 1, k + 1))


@cache
def _chance_of_at_least(needed: int, k: int, replies: int, right: int) -> float:
    """Return the probability that k of the replies, drawn without replacement, include `needed` right ones."""
    wrong = replies - right
    possible_hits = range(max(needed, k - wrong), min(k, right) + 1)
    return sum(comb(right, hits) * comb(wrong, k - hits) for hits in possible_hits) / comb(replies, k)
