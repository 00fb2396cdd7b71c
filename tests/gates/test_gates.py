"""Regression gates and `compass compare`, on runs whose results are given as strings of marks."""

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
LENIENT_GATE = GATE | {"on_inconclusive": "pass"}
LAST_PASSED = [{"model": "new", "baseline": {"last_passed": True}, "max_drop": 5}]
FIRST_RELEASE = [{"model": "new", "min_score": 1}]


def models_with_flips(worse, better, same):
    return {"old": "+" * worse + "-" * better + "+" * same, "new": "-" * worse + "+" * better + "+" * same}


def edit_summary_rows(run, edit):
    """Store the summary again, with the fields that `edit(row)` returns changed in each row."""
    summary = run.summary()
    rows = [row.model_copy(update=edit(row)) for row in summary.rows]
    run.write_summary(summary.model_copy(update={"rows": rows}))


@pytest.mark.parametrize(
    ("flips", "gate_keys", "check_verdict", "run_verdict", "status"),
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
def test_a_gate_gives_its_verdict_with_mcnemars_p_value(project, flips, gate_keys, check_verdict, run_verdict, status):
    worse, better, same = flips
    result = run_quiz(project, models_with_flips(worse, better, same), gates=[GATE | gate_keys])
    decision = decision_of(result)
    [check] = decision["checks"]
    assert (check["verdict"], decision["verdict"], result.status) == (check_verdict, run_verdict, status)
    expected = mcnemar([[same, worse], [better, 0]], exact=False, correction=False)
    assert check["comparison"]["difference"] == pytest.approx((better - worse) / 2)
    assert check["comparison"]["p_value"] == pytest.approx(expected.pvalue)
    assert check["reason"] in result.out
    reason_as_html = check["reason"].removeprefix("new on quiz: ").replace("<", "&lt;")
    assert reason_as_html in (result.folder / "summary/report.html").read_text()
    if check_verdict == "inconclusive":
        assert check["samples_to_decide"] > 200
        assert f"About {check['samples_to_decide']:,} samples" in check["reason"]


def test_a_model_against_itself_passes_but_another_with_the_same_results_is_inconclusive(project):
    [same] = decision_of(run_quiz(project, {"old": "++-", "new": "++-"}, gates=[GATE]))["checks"]
    [other] = decision_of(run_quiz(project, {"old": "++-", "new": "++?"}, gates=[GATE]))["checks"]
    assert (same["verdict"], other["verdict"]) == ("pass", "inconclusive")
    assert (same["comparison"]["difference"], same["comparison"]["p_value"]) == (0, 1)


def test_a_borderline_drop_fails_alone_but_not_among_many_datasets(project):
    one_dataset = models_with_flips(worse=15, better=5, same=80)
    other_datasets = {f"other{number}": "++" for number in range(4)}
    five_datasets = {model: {"quiz": marks, **other_datasets} for model, marks in one_dataset.items()}
    assert run_quiz(project, one_dataset, gates=[LENIENT_GATE]).status == 3
    assert run_quiz(project, five_datasets, gates=[LENIENT_GATE]).status == 0
    gate_per_dataset = [LENIENT_GATE | {"dataset": dataset} for dataset in five_datasets["new"]]
    assert run_quiz(project, five_datasets, gates=gate_per_dataset).status == 0


def test_a_gate_on_a_group_catches_a_small_drop_everywhere(project):
    datasets = [f"part{number}" for number in range(6)]
    small_drop = models_with_flips(worse=7, better=3, same=90)
    models = {model: dict.fromkeys(datasets, marks) for model, marks in small_drop.items()}
    groups = {"all": datasets}
    assert run_quiz(project, models, groups=groups, gates=[LENIENT_GATE]).status == 0
    result = run_quiz(project, models, groups=groups, gates=[LENIENT_GATE | {"dataset": "all"}])
    [check] = decision_of(result)["checks"]
    assert result.status == 3
    assert check["comparison"]["difference"] == pytest.approx(-4)


@pytest.mark.parametrize(("bound", "status"), [(62.5, 0), (62.6, 3)])
def test_a_bound_on_a_group_uses_its_weights(project, bound, status):
    gates = [{"model": "new", "dataset": "both", "min_score": bound}]
    result = run_quiz(project, {"new": {"a": "++", "b": "+-+-"}}, groups={"both": {"a": 1, "b": 3}}, gates=gates)
    assert result.status == status


def test_a_gate_on_a_subset_sees_only_that_subset(project):
    def model_right_on(name, right_subset):
        lines = [
            {"dataset": "quiz", "subset": subset, "index": index, "response": "1" if subset == right_subset else "2"}
            for subset in "ab"
            for index in range(20)
        ]
        return {"name": name, "backend": "recorded", "model": project.jsonl(f"{name}.jsonl", lines).name}

    rows = [{"question": f"q{number}", "answer": 1, "part": part} for number, part in enumerate("ab" * 20)]
    result = project.run(
        models=[model_right_on("old", "a"), model_right_on("new", "b")],
        datasets=[{"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "part"}],
        gates=[GATE | {"dataset": "quiz", "subset": subset} for subset in ("a", "b", None)],
    )
    assert [check["comparison"]["difference"] for check in decision_of(result)["checks"]] == [-100, 100, 0]


def test_repeats_count_as_one_question(project, fake_llm):
    models = [fake_llm().model("old"), fake_llm("--offset", 1).model("new")]
    sums = project.sums(3, repeats=10, generation={"temperature": 1})
    [check] = decision_of(project.run(models=models, datasets=[sums], gates=[GATE]))["checks"]
    assert (check["verdict"], check["comparison"]["samples"]) == ("inconclusive", 3)


@pytest.mark.parametrize(
    "models",
    [{"old": "+" * 100, "new": "!" * 10 + "+" * 90}, {"old": "!" * 10 + "-" * 90, "new": "-" * 100}],
    ids=["the candidate's", "the baseline's"],
)
def test_failed_samples_count_against_the_candidate(project, models):
    result = run_quiz(project, models, allow_failed=0.1, gates=[GATE])
    [check] = decision_of(result)["checks"]
    assert (result.status, check["comparison"]["difference"]) == (3, -10)


def test_an_incomplete_baseline_never_passes_even_if_it_is_optional(project):
    result = run_quiz(project, {"old": "-!", "new": "++"}, model_keys={"old": {"optional": True}}, gates=[GATE])
    assert result.status == 3
    assert "is incomplete" in result.out


def test_a_score_that_its_samples_do_not_add_up_to_is_not_paired(project):
    def as_corpus_score(row):
        score = {"old": 30.0, "new": 31.0}[row.model]
        interval = {"low": score - 0.3, "high": score + 0.3}
        return {"score": score, "if_failed_wrong": score, "if_failed_right": score, **interval}

    result = run_quiz(project, models_with_flips(worse=20, better=5, same=175), gates=[GATE])
    run = find_run(str(result.folder))
    edit_summary_rows(run, as_corpus_score)
    [check] = decide_gates(RunReader(run)).checks
    assert (check.verdict, check.comparison.test, check.comparison.difference) == ("pass", "unpaired", 1)
    assert "unpaired" in check.reason


def test_where_lower_is_better_a_rise_is_the_drop(project):
    result = run_quiz(project, models_with_flips(worse=2, better=20, same=178), gates=[GATE])
    run = find_run(str(result.folder))
    edit_summary_rows(run, lambda row: {"higher_is_better": False})
    [check] = decide_gates(RunReader(run)).checks
    assert (check.verdict, check.comparison.difference, check.comparison.worse) == ("fail", 9, 20)
    assert 0 < check.comparison.low < 9 < check.comparison.high


@pytest.mark.parametrize("pinned_by", ["name", "folder"])
def test_a_pinned_run_is_a_baseline_if_it_has_the_same_protocol_and_its_verdicts(project, pinned_by):
    pinned = run_quiz(project, {"old": results(40)}).folder
    gates = [GATE | {"baseline": {"run": pinned.name if pinned_by == "name" else str(pinned), "model": "old"}}]
    result = run_quiz(project, {"new": results(20, 20)}, gates=gates)
    [check] = decision_of(result)["checks"]
    assert (result.status, check["comparison"]["baseline"]["run"]) == (3, pinned.name)

    other_prompt = run_quiz(project, {"new": results(40)}, dataset={"prompt": "Say: {question}"}, gates=gates)
    assert other_prompt.status == 3
    assert "another protocol" in other_prompt.out
    assert "will fail" in other_prompt.err

    next(pinned.rglob("verdicts.*")).unlink()
    without_verdicts = run_quiz(project, {"new": results(40)}, gates=gates)
    assert without_verdicts.status == 3
    assert "lacks verdicts" in without_verdicts.out


def test_last_passed_compares_with_the_last_release_and_measures_drift_since_the_first(project):
    def run_with_score(score, gates, **spec):
        return run_quiz(project, {"new": results(score, 100 - score)}, gates=gates, **spec)

    too_early = run_with_score(100, LAST_PASSED)
    assert too_early.status == 3
    assert "no baseline" in too_early.out
    first = run_with_score(100, FIRST_RELEASE)
    second = run_with_score(96, LAST_PASSED)
    assert (first.status, second.status) == (0, 0)

    # None of these is a release: one is held, one has no gate, and one is another evaluation.
    assert run_with_score(50, LAST_PASSED).status == 3
    assert run_with_score(10, []).status == 0
    assert run_with_score(10, FIRST_RELEASE, name="another").status == 0

    result = run_with_score(92, LAST_PASSED)
    [check] = decision_of(result)["checks"]
    assert (check["comparison"]["baseline"]["run"], check["comparison"]["difference"]) == (second.folder.name, -4)
    assert (check["drift"]["baseline"]["run"], check["drift"]["difference"]) == (first.folder.name, -8)
    assert "the first that passed: -8.00" in result.out


def test_decisions_outlive_cleared_tasks_and_replaced_weights_are_no_baseline(project):
    run = find_run(str(run_quiz(project, {"new": results(50)}, gates=FIRST_RELEASE).folder))
    summarize_run(RunReader(run))
    assert run.gate() is None
    assert run_quiz(project, {"new": results(0, 50)}, gates=LAST_PASSED).out.count("against 100.00") == 1

    # An earlier release could plan a decided run again, with other weights.
    edit_summary_rows(run, lambda row: {"fingerprint": "of other weights"})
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
    ("gate_keys", "message"),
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
def test_a_gate_that_matches_nothing_stops_the_plan(project, gate_keys, message):
    models = {"old": {"a": "+"}, "new": {"a": "+", "b": "+"}}
    result = run_quiz(project, models, groups={"both": ["a", "b"]}, gates=[GATE | {"dataset": "a"} | gate_keys])
    assert result.status == 2
    assert message in result.err


def test_compare_shows_the_gates_figures_and_the_flipped_samples(project):
    gated = run_quiz(project, models_with_flips(worse=20, better=5, same=175), gates=[GATE])
    as_text = project.compass("compare", project.work_dir, "old", "new")
    assert as_text.status == 0
    for phrase in ("-7.50", "20 got worse, the first 10", "5 got better", "quiz #24"):
        assert phrase in as_text.out

    as_json = project.compass("compare", gated.folder, "old", "new", "--json", "--max-drop", 1)
    [comparison] = json.loads(as_json.out)["comparisons"]
    assert comparison.items() >= decision_of(gated)["checks"][0]["comparison"].items()
    assert (as_json.status, comparison["verdict"]) == (3, "fail")
    assert [flip["candidate"]["index"] for flip in comparison["flips"]] == list(range(25))
    assert [flip["baseline"]["response"] for flip in comparison["flips"]] == ["1"] * 20 + ["2"] * 5


def test_compare_across_runs_refuses_a_dataset_with_other_samples(project):
    first = run_quiz(project, {"new": {"a": "++", "b": "++"}}).folder
    run_quiz(project, {"new": {"a": "+-", "b": "+++"}})
    result = project.compass("compare", project.work_dir, "new", "new", "--baseline-run", first.name)
    assert result.status == 1
    assert "-50.00" in result.out
    assert "b is not compared" in result.err
    assert "Did you mean 'new'?" in project.compass("compare", project.work_dir, "neww", "new").err
