"""Seeded trials of the gate, on models that disagree on a tenth of the samples."""

import numpy as np

from airflow_compass.stats import Contrast, Stratum, correct
from airflow_compass.stats.regression import drops_by_more_than

DISAGREEMENT = 0.1
MAX_DROP = 1.0


def table(worse, better, count):
    mean = 100 * (better - worse) / count
    return Contrast((Stratum(count, mean, 1e4 * (worse + better) / count - mean**2, worse, better, "mcnemar"),))


def draw(random, count, drop=0.0):
    shares = [(DISAGREEMENT + drop / 100) / 2, (DISAGREEMENT - drop / 100) / 2, 1 - DISAGREEMENT]
    worse, better, _ = random.multinomial(count, shares).tolist()
    return table(worse, better, count)


def is_held(contrasts, on_inconclusive="auto"):
    """By one gate on these datasets. tests/gates/test_holding.py shows that real runs are decided in the same way."""
    verdicts = {corrected.verdict(MAX_DROP) for corrected in correct(contrasts)}
    if on_inconclusive == "fail":
        return verdicts != {"pass"}
    mean = Contrast.mean_of([(1, contrast) for contrast in contrasts])
    return "fail" in verdicts or (on_inconclusive == "auto" and drops_by_more_than(mean, MAX_DROP))


def share_held(sizes, drops, trials, on_inconclusive="auto"):
    random = np.random.default_rng(0)
    held = sum(
        is_held([draw(random, *both) for both in zip(sizes, drops, strict=True)], on_inconclusive)
        for _ in range(trials)
    )
    return held / trials


def coverage(make, truth, trials):
    random = np.random.default_rng(0)
    return sum(low <= truth <= high for low, high in (make(random).interval() for _ in range(trials))) / trials
