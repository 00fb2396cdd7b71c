"""Metrics over repeats: pass@k (Chen et al. 2021), G-Pass@k (Liu et al. 2024), pass^k (Yao et al. 2024)."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import ceil, comb

Estimator = Callable[[int, int], float]
"""Takes a question's number of replies and its number of right ones, and returns a value from 0 to 1."""

_DEFAULT_KS = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100)
_DEFAULT_PASS_HAT_KS = (1, 2, 3, 4, 8, 16, 32, 64)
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
    return by_name | pass_hat_estimators(repeats, ks)


def pass_hat_estimators(repeats: int, ks: Sequence[int]) -> dict[str, Estimator]:
    """Return the estimators of pass^k alone, which is the chance that all of k replies are right."""
    ks = ks or [*(k for k in _DEFAULT_PASS_HAT_KS if k < repeats), repeats]
    return {f"pass^{k}": partial(_g_pass, k, 1.0) for k in ks}


def _g_pass(k: int, threshold: float, replies: int, right: int) -> float:
    # There are fewer than k replies only where some failed.
    k = min(k, replies)
    return _chance_of_at_least(max(1, ceil(k * threshold)), k, replies, right)


def _mean_g_pass(k: int, replies: int, right: int) -> float:
    k = min(k, replies)
    return 2 / k * sum(_chance_of_at_least(needed, k, replies, right) for needed in range(ceil(k / 2) + 1, k + 1))


def _chance_of_at_least(needed: int, k: int, replies: int, right: int) -> float:
    """Return the probability that k of the replies, drawn without replacement, include `needed` right ones."""
    most_hits = min(k, right)
    if needed > most_hits:
        return 0.0
    chances = _chances_from_the_top(k, replies, right)
    return chances[min(most_hits - needed, len(chances) - 1)]


@lru_cache(maxsize=4096)
def _chances_from_the_top(k: int, replies: int, right: int) -> Sequence[float]:
    """Return the probability of at least each possible number of right ones, starting with the highest number."""
    wrong = replies - right
    most_hits, fewest_hits = min(k, right), max(0, k - wrong)
    all_draws = comb(replies, k)
    draws = comb(right, most_hits) * comb(wrong, k - most_hits)
    draws_so_far = 0
    chances = array("d")
    for hits in range(most_hits, fewest_hits - 1, -1):
        draws_so_far += draws
        chances.append(draws_so_far / all_draws)
        # Each count follows exactly from the one before, which is far cheaper than its binomials.
        draws = draws * hits * (wrong - k + hits) // ((right - hits + 1) * (k - hits + 1))
    return chances
