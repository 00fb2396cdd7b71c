import json

import pytest
from statsmodels.stats.contingency_tables import mcnemar

from airflow_compass.results.reader import RunReader
from airflow_compass.stages.gate import decide_gates
from airflow_compass.stages.summarize import summarize_run
from airflow_compass.store import find_run
from airflow_compass.store.run_metadata import RunMetadata
from tests.support.quizzes import decision_of, results, run_quiz

GATE = {"model": "new", "baseline": "old", "max_drop": 1}
LAST_PASSED = [{"model": "new", "baseline": {"last_passed": True}, "max_drop": 5}]
FIRST = [{"model": "new", "min_score": 1}]


def flipped(worse, better, same):
    return {"old": "+" * worse + "-" * better + "+" * same, "new": "-" * worse + "+" * better + "+" * same}


@pytest.mark.parametrize(
    ("flips", "keys", "check", "verdict", "status"),
    [
        ((20, 5, 175), {}, "fail", "fail", 3),
        ((2, 20, 178), {}, "pass", "pass", 0),
        ((9, 5, 186), {}, "inconclusive", "fail", 3),
        ((9, 5, 186), {"on_inconclusive": "pass"}, "inconclusive", "inconclusive", 0),
        ((6, 5, 189), {}, "inconclusive", "inconclusive", 0),
        ((6, 5, 189), {"on_inconclusive": "fail"}, "inconclusive", "fail", 3),
        ((20, 5, 175), {"on_inconclusive": "pass"}, "fail", "fail", 3),
        ((20, 5, 175), {"max_drop": 8}, "inconclusive", "inconclusive", 0),
        ((20, 5, 175), {"max_drop": 15}, "pass", "pass", 0),
    ],
)
def test_the_verdicts(project, flips, keys, check, verdict, status):
    result = run_quiz(project, flipped(*flips), gates=[GATE | keys])
    decision = decision_of(result)
    [own] = decision["checks"]
    assert (own["verdict"], decision["verdict"], result.status) == (check, verdict, status)
    worse, better, same = flips
    expected = mcnemar([[same, worse], [better, 0]], exact=False, correction=False)
    assert own["comparison"]["difference"] == pytest.approx((better - worse) / 2)
    assert own["comparison"]["p_value"] == pytest.approx(expected.pvalue)
    assert own["reason"] in result.out
    assert own["reason"].partition(": ")[2].replace("<", "&lt;") in (result.folder / "summary/report.html").read_text()
    if check == "inconclusive":
        assert own["samples_to_decide"] > 200
        assert f"About {own['samples_to_decide']:,} samples" in own["reason"]


def test_a_model_against_itself_passes_but_another_with_the_same_results_is_unproven(project):
    [same] = decision_of(run_quiz(project, {"old": "++-", "new": "++-"}, gates=[GATE]))["checks"]
    [other] = decision_of(run_quiz(project, {"old": "++-", "new": "++?"}, gates=[GATE]))["checks"]
    assert (same["verdict"], other["verdict"]) == ("pass", "inconclusive")
    assert (same["comparison"]["difference"], same["comparison"]["p_value"]) == (0, 1)


def test_a_borderline_drop_fails_alone_but_not_among_many_datasets(project):
    drop = flipped(15, 5, 80)
    many = {name: {"quiz": marks, **{f"other{n}": "++" for n in range(4)}} for name, marks in drop.items()}
    gate = GATE | {"on_inconclusive": "pass"}
    assert run_quiz(project, drop, gates=[gate]).status == 3
    assert run_quiz(project, many, gates=[gate]).status == 0
    one_each = [gate | {"dataset": name} for name in many["new"]]
    assert run_quiz(project, many, gates=one_each).status == 0


def test_a_gate_on_a_group_catches_a_small_drop_everywhere(project):
    models = {name: {f"part{n}": marks for n in range(6)} for name, marks in flipped(7, 3, 90).items()}
    groups = {"all": list(models["new"])}
    gate = GATE | {"on_inconclusive": "pass"}
    assert run_quiz(project, models, groups=groups, gates=[gate]).status == 0
    result = run_quiz(project, models, groups=groups, gates=[gate | {"dataset": "all"}])
    [check] = decision_of(result)["checks"]
    assert (result.status, check["comparison"]["difference"]) == (3, pytest.approx(-4))


@pytest.mark.parametrize(("bound", "status"), [(62.5, 0), (62.6, 3)])
def test_a_bound_on_a_group_uses_its_weights(project, bound, status):
    gates = [{"model": "new", "dataset": "both", "min_score": bound}]
    result = run_quiz(project, {"new": {"a": "++", "b": "+-+-"}}, groups={"both": {"a": 1, "b": 3}}, gates=gates)
    assert result.status == status


def test_a_gate_on_a_subset_sees_only_that_subset(project):
    project.jsonl("quiz.jsonl", [{"question": f"q{n}", "answer": 1, "part": "ab"[n % 2]} for n in range(40)])
    models = []
    for name, right in (("old", "a"), ("new", "b")):
        lines = [
            {"dataset": "quiz", "subset": part, "index": index, "response": "21"[part == right]}
            for part in "ab"
            for index in range(20)
        ]
        models.append({"name": name, "backend": "recorded", "model": project.jsonl(f"{name}.jsonl", lines).name})
    gates = [GATE | {"dataset": "quiz", "subset": subset} for subset in ("a", "b", None)]
    result = project.run(
        models=models, datasets=[{"name": "quiz", "path": "quiz.jsonl", "group_by": "part"}], gates=gates
    )
    assert [own["comparison"]["difference"] for own in decision_of(result)["checks"]] == [-100, 100, 0]


def test_repeats_count_as_one_question(project, fake_llm):
    models = [fake_llm().model("old"), fake_llm("--offset", 1).model("new")]
    sums = project.sums(3, repeats=10, generation={"temperature": 1})
    result = project.run(models=models, datasets=[sums], gates=[GATE])
    [check] = decision_of(result)["checks"]
    assert (check["verdict"], check["comparison"]["samples"]) == ("inconclusive", 3)


@pytest.mark.parametrize(
    "models", [{"old": "+" * 100, "new": "!" * 10 + "+" * 90}, {"old": "!" * 10 + "-" * 90, "new": "-" * 100}]
)
def test_failed_samples_count_against_the_candidate(project, models):
    result = run_quiz(project, models, allow_failed=0.1, gates=[GATE])
    assert (result.status, decision_of(result)["checks"][0]["comparison"]["difference"]) == (3, -10)


def test_an_incomplete_baseline_never_passes_even_if_it_is_optional(project):
    result = run_quiz(project, {"old": "-!", "new": "++"}, model_keys={"old": {"optional": True}}, gates=[GATE])
    assert (result.status, "is incomplete" in result.out) == (3, True)


def test_a_score_that_its_samples_do_not_add_up_to_is_not_paired(project):
    run = find_run(str(run_quiz(project, flipped(20, 5, 175), gates=[GATE]).folder))
    summary = run.summary()
    corpus = {"old": 30.0, "new": 31.0}
    rows = [
        row.model_copy(
            update=dict.fromkeys(("score", "if_failed_wrong", "if_failed_right"), corpus[row.model])
            | {"low": corpus[row.model] - 0.3, "high": corpus[row.model] + 0.3}
        )
        for row in summary.rows
    ]
    run.write_summary(summary.model_copy(update={"rows": rows}))
    [check] = decide_gates(RunReader(run)).checks
    assert (check.verdict, check.comparison.test, check.comparison.difference) == ("pass", "unpaired", 1)
    assert "unpaired" in check.reason


def test_where_lower_is_better_a_rise_is_the_drop(project):
    run = find_run(str(run_quiz(project, flipped(2, 20, 178), gates=[GATE]).folder))
    summary = run.summary()
    rows = [row.model_copy(update={"higher_is_better": False}) for row in summary.rows]
    run.write_summary(summary.model_copy(update={"rows": rows}))
    [check] = decide_gates(RunReader(run)).checks
    assert (check.verdict, check.comparison.difference, check.comparison.worse) == ("fail", 9, 20)
    assert 0 < check.comparison.low < 9 < check.comparison.high


@pytest.mark.parametrize("by", ["name", "folder"])
def test_a_pinned_run(project, by):
    first = run_quiz(project, {"old": results(40)}).folder
    gates = [GATE | {"baseline": {"run": first.name if by == "name" else str(first), "model": "old"}}]
    result = run_quiz(project, {"new": results(20, 20)}, gates=gates)
    [check] = decision_of(result)["checks"]
    assert (result.status, check["comparison"]["baseline"]["run"]) == (3, first.name)

    other = run_quiz(project, {"new": results(40)}, dataset={"prompt": "Say: {question}"}, gates=gates)
    assert (other.status, "another protocol" in other.out, "will fail" in other.err) == (3, True, True)

    next(first.rglob("verdicts.*")).unlink()
    lost = run_quiz(project, {"new": results(40)}, gates=gates)
    assert (lost.status, "lacks verdicts" in lost.out) == (3, True)


def test_the_last_run_that_passed_and_the_drift_since_the_first(project):
    def run(right, gates, **spec):
        return run_quiz(project, {"new": results(right, 100 - right)}, gates=gates, **spec)

    none_yet = run(100, LAST_PASSED)
    assert (none_yet.status, "no baseline" in none_yet.out) == (3, True)
    first, second = run(100, FIRST), run(96, LAST_PASSED)
    assert (first.status, second.status, run(50, LAST_PASSED).status) == (0, 0, 3)
    assert (run(10, []).status, run(10, FIRST, name="another").status) == (0, 0)

    result = run(92, LAST_PASSED)
    [check] = decision_of(result)["checks"]
    found = [(check[key]["baseline"]["run"], check[key]["difference"]) for key in ("comparison", "drift")]
    assert found == [(second.folder.name, -4), (first.folder.name, -8)]
    assert "the first that passed: -8.00" in result.out


def test_decisions_outlive_cleared_tasks_and_replaced_weights_are_no_baseline(project):
    first = run_quiz(project, {"new": results(50)}, gates=FIRST)
    run = find_run(str(first.folder))
    summarize_run(RunReader(run))
    assert run.gate() is None
    assert run_quiz(project, {"new": results(0, 50)}, gates=LAST_PASSED).out.count("against 100.00") == 1

    # As an earlier release could leave it.
    rows = [row.model_copy(update={"fingerprint": "of other weights"}) for row in run.summary().rows]
    run.write_summary(run.summary().model_copy(update={"rows": rows}))
    assert [decision.verdict for decision in RunMetadata(run).decisions()] == ["pass"]
    assert "no baseline" in run_quiz(project, {"new": results(0, 50)}, gates=LAST_PASSED).out


def test_a_decision_says_what_produced_it(project, fake_llm):
    server = fake_llm()
    old, new = server.model("old"), server.model("new", revision="2")
    first = project.run(models=[old], datasets=[project.sums(6)])
    second = project.run(models=[old, new], datasets=[project.sums(10)], gates=[GATE])
    candidate, baseline = decision_of(second)["provenance"]
    assert baseline["replies_by_run"] == {first.folder.name: 6, second.folder.name: 4}
    assert candidate["fingerprint"] == second.row(model="new")["fingerprint"]
    assert candidate["datasets"]["sums"]["protocol"] == second.row()["protocol"]
    assert candidate["versions"]["airflow-compass"]
    assert candidate["hosts"][0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"baseline": "olde"}, "Did you mean 'old'?"),
        ({"baseline": "new"}, "its own baseline"),
        ({"max_drop": None}, "go together"),
        ({"baseline": {"last_pased": True}}, "Did you mean 'last_passed'?"),
        ({"baseline": {"run": "20200101_000000"}}, "holds no run '20200101_000000'"),
        ({"baseline": {"run": "no/such/run"}}, "There is no finished run at"),
        ({"on_inconclusive": "hold"}, "is not one of auto, pass, fail"),
        ({"dataset": None}, "on which 'old' is not evaluated"),
        ({"dataset": "both"}, "on which 'old' is not evaluated"),
    ],
)
def test_a_gate_that_matches_nothing_stops_the_plan(project, keys, message):
    models = {"old": {"a": "+"}, "new": {"a": "+", "b": "+"}}
    result = run_quiz(project, models, groups={"both": ["a", "b"]}, gates=[GATE | {"dataset": "a"} | keys])
    assert result.status == 2
    assert message in result.err


def test_compare_shows_the_gates_figures_and_the_flipped_samples(project):
    gated = run_quiz(project, flipped(20, 5, 175), gates=[GATE])
    text = project.compass("compare", project.work_dir, "old", "new")
    assert text.status == 0
    assert all(part in text.out for part in ("-7.50", "20 got worse, the first 10", "5 got better", "quiz #24"))

    result = project.compass("compare", gated.folder, "old", "new", "--json", "--max-drop", 1)
    [entry] = json.loads(result.out)["comparisons"]
    assert entry.items() >= decision_of(gated)["checks"][0]["comparison"].items()
    assert (result.status, entry["verdict"]) == (3, "fail")
    pairs = [(flip["candidate"]["index"], flip["baseline"]["response"]) for flip in entry["flips"]]
    assert pairs == [(index, "1" if index < 20 else "2") for index in range(25)]


def test_compare_across_runs_refuses_other_samples(project):
    first = run_quiz(project, {"new": {"a": "++", "b": "++"}}).folder
    run_quiz(project, {"new": {"a": "+-", "b": "+++"}})
    result = project.compass("compare", project.work_dir, "new", "new", "--baseline-run", first.name)
    assert (result.status, "-50.00" in result.out, "b is not compared" in result.err) == (1, True, True)
    assert "Did you mean 'new'?" in project.compass("compare", project.work_dir, "neww", "new").err
