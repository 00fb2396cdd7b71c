"""The paired tests against SciPy and statsmodels, and the gate's error rates. `pytest -s` prints the rates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from airflow_compass.stats import Contrast, CorrectedContrast, Stratum, correct_together
from airflow_compass.stats.power import gate_power
from tests.gates.simulation import contrast_of_counts, coverage, draw_contrast, hold_rate

SIZES = np.geomspace(160, 14_000, 25).round().astype(int).tolist()


def contrast_of_gains(gains):
    return Contrast((Stratum.of(gains),))


def uncorrected(worse, better, count):
    return CorrectedContrast(contrast_of_counts(worse, better, count), family=1)


def test_an_equally_good_model_goes_on():
    go_on_rate = 1 - hold_rate(SIZES, drops=[0] * 25, trials=4000)
    print(f"equal models on 25 datasets go on: {go_on_rate:.1%}")
    assert go_on_rate >= 0.97


@pytest.mark.parametrize(
    ("case", "sizes", "drops", "target"),
    [
        ("a drop of 5 on one of ten datasets of 1,000", [1000] * 10, [5] + [0] * 9, 0.98),
        ("a drop of 1.5 on all ten", [1000] * 10, [1.5] * 10, 0.9),
        ("a drop of 5 on one dataset of 100", [100], [5], 0.85),
    ],
)
def test_a_worse_model_is_held(case, sizes, drops, target):
    rate = hold_rate(sizes, drops, trials=4000)
    print(f"{case} is held: {rate:.1%}")
    assert rate >= target


@pytest.mark.parametrize("sizes", [[30], [100], [1000], [4000], [20] * 10, [1000] * 10], ids=str)
@pytest.mark.parametrize("on_inconclusive", ["auto", "pass", "fail"])
def test_the_forecast_of_a_gates_power_matches_the_simulation(sizes, on_inconclusive):
    power = gate_power(sizes, max_drop=1, family=len(sizes), on_inconclusive=on_inconclusive)
    false_hold_rate = hold_rate(sizes, drops=[0] * len(sizes), trials=2000, on_inconclusive=on_inconclusive)
    print(f"{on_inconclusive}: an equal model on {len(sizes)} x {sizes[0]} is held: {false_hold_rate:.1%}")
    assert power.false_hold_rate == pytest.approx(false_hold_rate, abs=0.04)
    # A larger drop needs more disagreement than the simulation has.
    if power.drop_on_all <= 10:
        drops = [power.drop_on_all] * len(sizes)
        assert hold_rate(sizes, drops, trials=500, on_inconclusive=on_inconclusive) >= 0.86


GAINS = st.one_of(
    st.lists(st.sampled_from([-1, 0, 0, 0, 1]), min_size=1, max_size=80),
    st.lists(st.sampled_from([-1, -1, 0]), min_size=1, max_size=12),
    st.lists(st.sampled_from([-1, -0.5, -0.25, -0.1, 0, 0, 0.3]), min_size=1, max_size=60),
)
MARGIN = st.floats(0.01, 9)
STRATA = st.one_of(
    st.builds(Stratum.of, GAINS, bounded=st.booleans()),
    st.builds(Stratum.unpaired, count=st.integers(1, 500), gain=st.floats(-20, 20), margins=st.tuples(MARGIN, MARGIN)),
)


@settings(max_examples=600)
@given(
    strata=st.lists(STRATA, min_size=1, max_size=3),
    family=st.integers(1, 30),
    max_drop=st.sampled_from([0, 0.5, 1, 5, 20]),
)
def test_no_verdict_or_p_value_contradicts_its_interval(strata, family, max_drop):
    contrast = Contrast.mean_of([(1, Contrast((stratum,))) for stratum in strata])
    corrected = CorrectedContrast(contrast, family)
    low, high = corrected.interval()
    assert low - 1e-6 <= contrast.gain <= high + 1e-6
    assert (corrected.p_value < 0.05) == (high < 0 or low > 0)
    verdict = corrected.verdict(max_drop)
    assert (verdict == "fail") == (high < 0 and contrast.gain < -max_drop - 1e-9)
    assert (verdict == "pass") == (low >= -max_drop)


def test_five_questions_of_thirty_lost_and_none_won_is_a_failure():
    comparison = uncorrected(worse=5, better=0, count=30)
    assert comparison.interval() == pytest.approx((-33.56, -3.42), abs=0.005)
    assert comparison.verdict(max_drop=1) == "fail"
    assert comparison.p_value == pytest.approx(0.0253, abs=1e-4)


@pytest.mark.parametrize("count", [500, 1000, 14_000])
@pytest.mark.parametrize("drop", [0, 1, 5])
def test_intervals_cover_the_truth(count, drop):
    share = coverage(lambda rng: draw_contrast(rng, count, drop), truth=-drop, trials=3000)
    print(f"coverage at {count}, drop {drop}: {share:.1%}")
    assert 0.93 <= share <= 0.97


def draw_group(rng):
    return Contrast.mean_of([(1, draw_contrast(rng, 500, drop=3)), (2, draw_contrast(rng, 2000, drop=0))])


def draw_graded_scores(rng):
    gains = rng.uniform(-0.6, 0.4, 500)
    models_differ = rng.random(500) < 0.1
    return contrast_of_gains(np.where(models_differ, gains, 0.0).tolist())


@pytest.mark.parametrize("draw", [draw_group, draw_graded_scores])
def test_intervals_of_groups_and_graded_scores_cover_the_truth(draw):
    share = coverage(draw, truth=-1, trials=3000)
    print(f"coverage of {draw.__name__}: {share:.1%}")
    assert 0.93 <= share <= 0.97


@given(worse=st.integers(1, 400), better=st.integers(0, 400), same=st.integers(1, 400))
def test_right_or_wrong_gets_mcnemars_score_test(worse, better, same):
    contrast = contrast_of_gains([-1] * worse + [1] * better + [0] * same)
    expected = mcnemar([[same, worse], [better, 0]], exact=False, correction=False)
    assert contrast.p_value() == pytest.approx(expected.pvalue)
    assert contrast.interval() == pytest.approx(contrast_of_counts(worse, better, worse + better + same).interval())


@pytest.mark.parametrize(("worse", "better", "count"), [(150, 86, 1600), (6, 2, 50), (3, 30, 200)])
def test_tangos_interval_ends_where_the_score_test_rejects(worse, better, count):
    def score_statistic(gain):
        def negative_log_likelihood(worse_share):
            shares = [worse_share, worse_share + gain, 1 - 2 * worse_share - gain]
            return -stats.multinomial.logpmf([worse, better, count - worse - better], count, shares)

        bounds = (max(0, -gain), (1 - gain) / 2)
        worse_share = optimize.minimize_scalar(negative_log_likelihood, bounds=bounds, options={"xatol": 1e-10}).x
        return (better - worse - count * gain) / np.sqrt(count * (2 * worse_share + gain - gain**2))

    at_the_ends = [score_statistic(end / 100) for end in contrast_of_counts(worse, better, count).interval()]
    assert at_the_ends == pytest.approx(stats.norm.ppf([0.975, 0.025]), abs=1e-4)


def test_without_disagreements_the_interval_is_wilsons_for_a_count_of_zero():
    margin = 100 * stats.binomtest(0, 200).proportion_ci(method="wilson").high
    assert contrast_of_gains([0] * 200).interval() == pytest.approx((-margin, margin))


def test_graded_scores_get_the_paired_t_test():
    before, after = np.random.default_rng(1).random((2, 300))
    contrast = contrast_of_gains((after - before).tolist())
    expected = stats.ttest_rel(100 * after, 100 * before)
    # Like the interval, the p-value leaves a little room for disagreements that were not seen.
    assert contrast.p_value() >= expected.pvalue
    assert contrast.p_value() == pytest.approx(expected.pvalue, rel=0.01)
    assert contrast.interval() == pytest.approx(tuple(expected.confidence_interval()), abs=0.05)


def test_a_few_equal_graded_drops_are_not_significant():
    assert contrast_of_gains([-0.5] * 3).p_value() > 0.1
    assert Contrast((Stratum.of([-0.5], bounded=False),)).p_value() > 0.1


def test_the_correction_is_bonferronis():
    contrasts = [contrast_of_counts(worse, better=5, count=200) for worse in (5, 12, 20, 30)]
    _, expected, *_ = multipletests([contrast.p_value() for contrast in contrasts], method="bonferroni")
    assert [corrected.p_value for corrected in correct_together(contrasts)] == pytest.approx(expected.tolist())


@pytest.mark.parametrize(("worse", "better", "verdict"), [(10, 10, "pass"), (14, 8, "fail")])
def test_the_forecast_number_of_samples_decides_and_a_tenth_fewer_does_not(worse, better, verdict):
    def verdict_on(times):
        return uncorrected(worse * times, better * times, count=200 * times).verdict(max_drop=1)

    factor = uncorrected(worse, better, count=200).samples_to_decide(max_drop=1) / 200
    assert verdict_on(1) == "inconclusive"
    assert verdict_on(int(factor * 0.9)) == "inconclusive"
    assert verdict_on(int(factor) + 1) == verdict


def test_no_number_of_samples_decides_a_drop_on_the_limit():
    assert uncorrected(worse=12, better=10, count=200).samples_to_decide(max_drop=1) is None
