"""Seeded trials of the gate, on models that disagree on a tenth of the samples."""

import numpy as np

from airflow_compass.stats import Contrast, Stratum, correct_together

DISAGREEMENT = 0.1
MAX_DROP = 1.0


def contrast_of_counts(worse, better, count):
    """Return the contrast on `count` right-or-wrong questions, of which some got worse and some better."""
    mean = 100 * (better - worse) / count
    variance = 100**2 * (worse + better) / count - mean**2
    return Contrast((Stratum(count=count, mean=mean, variance=variance, worse=worse, better=better, test="mcnemar"),))


def draw_contrast(rng, count, drop=0.0):
    """Draw the contrast on `count` questions, for a candidate whose true score is `drop` points lower."""
    worse_share = (DISAGREEMENT + drop / 100) / 2
    better_share = (DISAGREEMENT - drop / 100) / 2
    worse, better, _ = rng.multinomial(count, [worse_share, better_share, 1 - DISAGREEMENT]).tolist()
    return contrast_of_counts(worse, better, count)


def is_held(contrasts, on_inconclusive="auto"):
    """Whether one gate on these datasets holds the model. test_holding.py shows that real runs are decided alike."""
    verdicts = {corrected.verdict(MAX_DROP) for corrected in correct_together(contrasts)}
    if on_inconclusive == "fail":
        return verdicts != {"pass"}
    mean = Contrast.mean_of([(1, contrast) for contrast in contrasts])
    return "fail" in verdicts or (on_inconclusive == "auto" and mean.drops_by_more_than(MAX_DROP))


def hold_rate(sizes, drops, trials, on_inconclusive="auto"):
    """Return the share of trials in which a gate holds a model with these true drops on datasets of these sizes."""
    rng = np.random.default_rng(0)
    holds = 0
    for _ in range(trials):
        contrasts = [draw_contrast(rng, size, drop) for size, drop in zip(sizes, drops, strict=True)]
        holds += is_held(contrasts, on_inconclusive)
    return holds / trials


def coverage(draw, truth, trials):
    """Return the share of trials in which the interval of `draw(rng)` covers the true gain."""
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(trials):
        low, high = draw(rng).interval()
        covered += low <= truth <= high
    return covered / trials
