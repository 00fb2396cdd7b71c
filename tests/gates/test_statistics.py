"""`pytest -s` prints the figures of the simulations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from airflow_compass.stats import Contrast, Corrected, Stratum, correct
from airflow_compass.stats.power import power_of
from tests.gates.simulation import coverage, draw, share_held, table

SIZES = np.geomspace(160, 14_000, 25).round().astype(int).tolist()


def of(gains):
    return Contrast((Stratum.of(gains),))


def shown(what, share):
    print(f"{what}: {share:.1%}")
    return share


def test_an_equally_good_model_goes_on():
    assert shown("equal models on 25 datasets go on", 1 - share_held(SIZES, [0] * 25, 4000)) >= 0.97


@pytest.mark.parametrize(
    ("case", "sizes", "drops", "target"),
    [
        ("a drop of 5 on one of ten datasets of 1,000", [1000] * 10, [5] + [0] * 9, 0.98),
        ("a drop of 1.5 on all ten", [1000] * 10, [1.5] * 10, 0.9),
        ("a drop of 5 on one dataset of 100", [100], [5], 0.85),
    ],
)
def test_a_worse_model_is_held(case, sizes, drops, target):
    assert shown(f"{case} is held", share_held(sizes, drops, 4000)) >= target


@pytest.mark.parametrize("sizes", [[30], [100], [1000], [4000], [20] * 10, [1000] * 10], ids=str)
@pytest.mark.parametrize("on_inconclusive", ["auto", "pass", "fail"])
def test_what_plan_says_of_a_gate_comes_true(sizes, on_inconclusive):
    power = power_of(sizes, 1, len(sizes), on_inconclusive)
    price = share_held(sizes, [0] * len(sizes), 2000, on_inconclusive)
    shown(f"{on_inconclusive}: an equal model on {len(sizes)} x {sizes[0]} is held", price)
    assert power.false_holds == pytest.approx(price, abs=0.04)
    # A larger drop needs more disagreement than the simulation has.
    if power.of_the_mean <= 10:
        assert share_held(sizes, [power.of_the_mean] * len(sizes), 500, on_inconclusive) >= 0.86


GAINS = st.one_of(
    st.lists(st.sampled_from([-1, 0, 0, 0, 1]), min_size=1, max_size=80),
    st.lists(st.sampled_from([-1, -1, 0]), min_size=1, max_size=12),
    st.lists(st.sampled_from([-1, -0.5, -0.25, -0.1, 0, 0, 0.3]), min_size=1, max_size=60),
)
STRATA = st.one_of(
    st.builds(Stratum.of, GAINS, bounded=st.booleans()),
    st.builds(Stratum.unpaired, st.integers(1, 500), st.floats(-20, 20), st.tuples(*[st.floats(0.01, 9)] * 2)),
)


@settings(max_examples=600)
@given(st.lists(STRATA, min_size=1, max_size=3), st.integers(1, 30), st.sampled_from([0, 0.5, 1, 5, 20]))
def test_no_verdict_or_p_value_contradicts_its_interval(strata, family, max_drop):
    corrected = Corrected(Contrast.mean_of([(1, Contrast((stratum,))) for stratum in strata]), family)
    (low, high), gain = corrected.interval(), corrected.contrast.gain
    assert low - 1e-6 <= gain <= high + 1e-6
    assert (corrected.p_value < 0.05) == (high < 0 or low > 0)
    verdict = corrected.verdict(max_drop)
    assert (verdict == "fail") == (high < 0 and gain < -max_drop - 1e-9)
    assert (verdict == "pass") == (low >= -max_drop)


def test_five_questions_of_thirty_lost_and_none_won_is_a_failure():
    [corrected] = correct([table(5, 0, 30)])
    assert corrected.interval() == pytest.approx((-33.56, -3.42), abs=0.005)
    assert (corrected.verdict(1), corrected.p_value) == ("fail", pytest.approx(0.0253, abs=1e-4))


@pytest.mark.parametrize("count", [500, 1000, 14_000])
@pytest.mark.parametrize("drop", [0, 1, 5])
def test_intervals_cover_the_truth(count, drop):
    share = coverage(lambda random: draw(random, count, drop), -drop, 3000)
    assert 0.93 <= shown(f"coverage at {count}, drop {drop}", share) <= 0.97


def test_intervals_of_groups_and_graded_scores_cover_the_truth():
    def group(random):
        return Contrast.mean_of([(1, draw(random, 500, 3)), (2, draw(random, 2000, 0))])

    def graded(random):
        return of((random.uniform(-0.6, 0.4, 500) * (random.random(500) < 0.1)).tolist())

    assert 0.93 <= shown("coverage of a group", coverage(group, -1, 3000)) <= 0.97
    assert 0.93 <= shown("coverage of graded scores", coverage(graded, -1, 3000)) <= 0.97


@given(st.integers(1, 400), st.integers(0, 400), st.integers(1, 400))
def test_right_or_wrong_gets_mcnemars_score_test(worse, better, same):
    contrast = of([-1] * worse + [1] * better + [0] * same)
    expected = mcnemar([[same, worse], [better, 0]], exact=False, correction=False)
    assert contrast.p_value() == pytest.approx(expected.pvalue)
    assert contrast.interval() == pytest.approx(table(worse, better, worse + better + same).interval())


@pytest.mark.parametrize(("worse", "better", "count"), [(150, 86, 1600), (6, 2, 50), (3, 30, 200)])
def test_its_interval_ends_where_the_score_test_rejects(worse, better, count):
    def score(gain):
        def misfit(share):
            return -stats.multinomial.logpmf(
                [worse, better, count - worse - better], count, [share, share + gain, 1 - 2 * share - gain]
            )

        share = optimize.minimize_scalar(misfit, bounds=(max(0, -gain), (1 - gain) / 2), options={"xatol": 1e-10}).x
        return (better - worse - count * gain) / np.sqrt(count * (2 * share + gain - gain**2))

    ends = [score(end / 100) for end in table(worse, better, count).interval()]
    assert ends == pytest.approx(stats.norm.ppf([0.975, 0.025]), abs=1e-4)


def test_without_disagreements_the_interval_is_wilsons_for_none_seen():
    reach = 100 * stats.binomtest(0, 200).proportion_ci(method="wilson").high
    assert of([0] * 200).interval() == pytest.approx((-reach, reach))


def test_graded_scores_get_the_paired_t_test():
    before, after = np.random.default_rng(1).random((2, 300))
    contrast, expected = of((after - before).tolist()), stats.ttest_rel(100 * after, 100 * before)
    # Like the interval, it leaves a little room for disagreements that were not seen.
    assert expected.pvalue <= contrast.p_value() == pytest.approx(expected.pvalue, rel=0.01)
    assert contrast.interval() == pytest.approx(tuple(expected.confidence_interval()), abs=0.05)


def test_a_few_alike_graded_drops_prove_nothing():
    assert of([-0.5] * 3).p_value() > 0.1
    assert Contrast((Stratum.of([-0.5], bounded=False),)).p_value() > 0.1


def test_the_correction_is_bonferronis():
    contrasts = [table(worse, 5, 200) for worse in (5, 12, 20, 30)]
    expected = multipletests([contrast.p_value() for contrast in contrasts], method="bonferroni")[1]
    assert [corrected.p_value for corrected in correct(contrasts)] == pytest.approx(expected.tolist())


@pytest.mark.parametrize(("worse", "better", "verdict"), [(10, 10, "pass"), (14, 8, "fail")])
def test_the_samples_said_to_decide_do_so_and_far_fewer_do_not(worse, better, verdict):
    [now] = correct([table(worse, better, 200)])
    factor = now.samples_to_decide(1) / 200
    verdicts = [
        correct([table(worse * times, better * times, 200 * times)])[0].verdict(1)
        for times in (1, int(factor * 0.9), int(factor) + 1)
    ]
    assert verdicts == ["inconclusive", "inconclusive", verdict]


def test_no_number_of_samples_decides_a_drop_on_the_limit():
    assert correct([table(12, 10, 200)])[0].samples_to_decide(1) is None
