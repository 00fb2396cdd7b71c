"""A pairwise judge that cannot tell two replies apart gives no score, and one with an ordinary bias does."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from airflow_compass import Leaderboard
from airflow_compass.errors import IncompleteError
from airflow_compass.stages.summarize import require_complete
from airflow_compass.stats.judge_agreement import OrderCounts
from airflow_compass.store import find_run
from tests.judges.test_pairwise import contest, prefers_length
from tests.support.quizzes import decision_of

ANY_SCORE = {"model": "new", "min_score": 0}


def always(verdict):
    return lambda messages: f"Verdict: {verdict}"


def at_random(messages):
    return "Verdict: " + random.Random(messages[0]["content"]).choice("AB")


@pytest.mark.parametrize(
    ("respond", "size", "cause"),
    [
        (always("A"), 5, "agree on 0 of 5 pairs, which is hardly ever"),
        (always("B"), 20, "the one shown second in 20"),
        (at_random, 250, "no better than chance"),
    ],
)
def test_a_useless_judge_gives_no_score_anywhere(project, chat, respond, size, cause):
    spec = contest(project, ["wrong"] * size, ["right"] * size)
    # No shard alone holds enough pairs to tell.
    sharding = {"max_samples": size // 5}
    result = project.run(**spec, judge=chat(respond).model("judge"), gates=[ANY_SCORE], sharding=sharding)

    assert (result.status, result.summary["complete"], decision_of(result)["outcome"]) == (1, False, "held")
    assert {row["score"] for row in result.summary["rows"]} == {None}
    assert result.err.count(cause) == 1
    assert "Choose a stronger judge" in result.err
    assert "--reuse" not in result.err
    assert cause in (result.folder / "summary/report.html").read_text()
    assert not list(result.folder.glob("results/*/*.json"))
    [table] = result.folder.glob("summary/*.csv")
    assert table.read_text().splitlines()[1:] == ["quiz,-,-,-,-,-"]
    assert Leaderboard(str(project.work_dir)).table().empty
    with pytest.raises(IncompleteError) as raised:
        require_complete(find_run(str(result.folder)).summary())
    assert not raised.value.retryable


def test_another_judge_scores_the_same_replies(project, chat):
    server = chat(lambda messages: "a longer reply")
    spec = contest(project, ["new"] * 6, ["old"] * 6)
    spec["models"][0] = server.model("new")
    assert project.run(**spec, judge=chat(always("A")).model("judge")).status == 1
    result = project.run(**spec, judge=chat(prefers_length).model("judge"))
    assert (result.status, result.row()["score"], len(server.calls)) == (0, 100, 6)


def test_only_the_model_that_the_judge_cannot_place_loses_its_score(project, chat):
    spec = contest(project, ["new"] * 8, ["old"] * 8)
    spec["models"][0]["optional"] = True
    spec["models"].append(project.recorded(["longer"] * 8, name="long"))
    judge = chat(lambda messages: prefers_length(messages).replace("tie", "A")).model("judge")
    result = project.run(**spec, judge=judge)
    assert [result.row(model=model)["score"] for model in ("new", "old", "long")] == [None, 50, 100]
    assert result.status == 0
    assert "new on quiz: It has no score. The judge cannot tell" in result.out


def test_each_turn_of_a_conversation_is_a_pair(project, chat):
    models = [chat(lambda messages, name=name: name).model(name) for name in ("new", "old")]
    project.jsonl("talk.jsonl", [{"turns": [f"Hello {number}", "And?"]} for number in range(3)])
    dataset = {"name": "talk", "path": "talk.jsonl", "messages": "turns", "scorer": {"pairwise": {"baseline": "old"}}}
    result = project.run(models=models, datasets=[dataset], judge=chat(always("A")).model("judge"))
    assert (result.status, "0 of 6 pairs" in result.err) == (1, True)


def test_repeats_of_one_pair_are_no_further_evidence(project, chat):
    def wavers_once(messages):
        return "Verdict: A" if "What is 0 " in messages[0]["content"] else prefers_length(messages)

    dataset = project.sums(1, scorer="pairwise", repeats=10, generation={"temperature": 1})
    result = project.run(models=[chat(lambda _: "x").model()], datasets=[dataset], judge=chat(wavers_once).model("j"))
    assert result.status == 0


@pytest.mark.parametrize(("verdict", "size"), [("tie", 30), ("A", 3)])
def test_a_win_rate_without_any_winner_has_a_caveat_and_passes_no_gate(project, chat, verdict, size):
    spec = contest(project, ["new"] * size, ["old"] * size)
    result = project.run(**spec, judge=chat(always(verdict)).model("judge"), gates=[ANY_SCORE])
    [caveat] = result.row()["caveats"]
    assert (result.status, result.row()["score"], caveat["kind"], caveat["replies"]) == (3, 50, "no_winner", size)
    assert "the judge never preferred the same reply" in result.out


@pytest.mark.parametrize("replies", [["old"] * 18 + ["new"] * 2, ["new"] * 19 + ["longer"]])
def test_ties_between_equal_replies_are_a_clean_score(project, chat, replies):
    spec = contest(project, replies, ["old"] * 20)
    result = project.run(**spec, judge=chat(prefers_length).model("judge"), gates=[ANY_SCORE])
    assert (result.status, result.row()["caveats"]) == (0, [])


@given(st.integers(1, 3000), st.floats(0, 0.25))
def test_hardly_ever_is_the_exact_binomial_test(pairs, share):
    agreeing = int(share * pairs)
    counts = OrderCounts(model_wins=agreeing, first_wins=pairs - agreeing)
    assert counts.hardly_ever_agree() == (agreeing <= 0.2 * pairs and binom.cdf(agreeing, pairs, 0.5) < 0.05)


def blind(first, tie=0.0):
    """A judge that reads nothing, and picks the first reply or a tie with these chances."""

    def games(rng):
        shares_of_first = rng.choices([1, 0.5, 0], [first, tie, 1 - first - tie], k=2)
        return shares_of_first[0], 1 - shares_of_first[1]

    return games


def leaning(sure, unsure=(1, 0)):
    """A judge that is right on a share of the pairs, and otherwise gives the model `unsure` in the two orders."""
    return lambda rng: (rng.choice([0, 1]),) * 2 if rng.random() < sure else unsure


def noisy(accuracy):
    """A judge that is right in each game with this chance."""

    def games(rng):
        truth = rng.choice([0, 1])
        return tuple(truth if rng.random() < accuracy else 1 - truth for _ in range(2))

    return games


SIZES = (5, 20, 80, 200, 800)
TRIALS = 1000


def refused_shares(judge):
    """The share of runs without a score, for each size. The models are equally good, which is the hardest case."""
    rng = random.Random(0)
    shares = {}
    for size in SIZES:
        refused = 0
        for _ in range(TRIALS):
            counts = OrderCounts()
            for _ in range(size):
                counts.add(*judge(rng))
            refused += counts.hardly_ever_agree() or counts.agree_only_by_chance()
        shares[size] = refused / TRIALS
    return shares


@pytest.mark.parametrize(
    ("name", "judge", "least"),
    [
        ("picks the first 95% of the time", blind(0.95), {20: 0.9, 80: 0.99, 800: 0.99}),
        ("picks at random", blind(0.5), {200: 0.9, 800: 0.95}),
        ("picks at random, ties included", blind(1 / 3, tie=1 / 3), {800: 0.95}),
    ],
)
def test_a_blind_judge_is_found(name, judge, least):
    shares = refused_shares(judge)
    print(f"\nA judge that {name} gives no score: {shares}")
    assert all(shares[size] >= share for size, share in least.items())


@pytest.mark.parametrize(
    ("name", "judge", "most"),
    [
        ("picks the first in 35% of the pairs", leaning(0.65), 0.01),
        ("picks the first in half of the pairs", leaning(0.5), 0.05),
        ("is right in 80% of the games", noisy(0.8), 0.01),
        ("ties 90% of the pairs", leaning(0.1, unsure=(0.5, 0.5)), 0),
    ],
)
def test_a_usable_judge_is_spared(name, judge, most):
    shares = refused_shares(judge)
    print(f"\nA judge that {name} gives no score: {shares}")
    assert max(shares.values()) <= most
