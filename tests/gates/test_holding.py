"""The four conditions on which a regression gate holds a model, and what a decision then says."""

import json
import re

import numpy as np
import pytest

import airflow_compass
from airflow_compass import Leaderboard
from airflow_compass.hooks import access_for
from airflow_compass.records.decisions import Origin
from airflow_compass.runners.jobs import Job, perform
from airflow_compass.spec import load_spec
from airflow_compass.store import WorkDir
from airflow_compass.store.run_metadata import RunMetadata
from tests.gates.simulation import contrast_of_counts, is_held
from tests.support import tiny
from tests.support.quizzes import decision_of, quiz_spec, results, run_quiz
from tests.support.servers import completion

GATE = {"model": "new", "baseline": "old", "max_drop": 1}
BOUND = {"model": "new", "min_score": 1}
LAST_PASSED = {"model": "new", "baseline": {"last_passed": True}, "max_drop": 1}
LENIENT = {"on_inconclusive": "pass"}
LOWER_IS_BETTER = {"leak_rate": {"higher_is_better": False}}


def rules_of(result):
    return [ruling["rule"] for ruling in decision_of(result)["rulings"]]


def on_ten_datasets(marks):
    return {f"part{number}": marks for number in range(10)}


def write_scorer(project, expression):
    """Write a user's scorer that returns this expression of `response`, and return its name in a spec."""
    project.write("checks.py", f"def score(response, reference, row):\n    return {expression}\n")
    return "checks.py:score"


def test_ten_small_datasets_that_all_fall_are_held_by_their_mean(project):
    models = {"old": on_ten_datasets(results(18, 2)), "new": on_ten_datasets(results(11, 9))}
    result = run_quiz(project, models, gates=[GATE])
    decision = decision_of(result)
    assert (result.status, decision["outcome"], rules_of(result)) == (3, "held", ["mean_drop"])
    assert {(check["verdict"], check["blocks"]) for check in decision["checks"]} == {("inconclusive", True)}
    reason = "new: its mean over 10 datasets is 35.00 worse than that of old, which is more than 1."
    assert decision["reasons"][0] == reason

    compared = project.compass("compare", result.folder, "old", "new", "--max-drop", 1)
    assert compared.status == 3
    assert "Under a gate: held" in compared.out
    assert "mean_drop" in compared.out
    assert run_quiz(project, models, gates=[GATE | LENIENT]).status == 0


@pytest.mark.parametrize(("worse", "status"), [(2, 0), (3, 3)])
def test_a_mean_that_falls_by_exactly_max_drop_goes_on(project, worse, status):
    old = {"a": results(100), "b": results(100)}
    new = {"a": results(100 - worse, worse), "b": results(100)}
    assert run_quiz(project, {"old": old, "new": new}, gates=[GATE]).status == status


def test_a_gain_elsewhere_does_not_excuse_a_significant_drop(project):
    models = {"old": {"a": results(50), "b": results(0, 50)}, "new": {"a": results(30, 20), "b": results(50)}}
    assert rules_of(run_quiz(project, models, gates=[GATE])) == ["significant_drop"]


def test_real_runs_are_decided_as_the_simulations_decide(project):
    rng = np.random.default_rng(3)
    size = 60
    outcomes = set()
    for on_inconclusive in ["auto", "auto", "pass", "fail"] * 3:
        old, new, contrasts = {}, {}, []
        for dataset in ("part0", "part1", "part2"):
            worse, better = rng.integers(0, [9, 7]).tolist()
            both_right = "+" * (size - worse - better)
            old[dataset] = "+" * worse + "-" * better + both_right
            new[dataset] = "-" * worse + "+" * better + both_right
            contrasts.append(contrast_of_counts(worse, better, size))
        result = run_quiz(project, {"old": old, "new": new}, gates=[GATE | {"on_inconclusive": on_inconclusive}])
        was_held = result.status == 3
        assert was_held == is_held(contrasts, on_inconclusive)
        outcomes.add(was_held)
    assert outcomes == {True, False}


def test_a_larger_sweep_makes_no_gate_more_lenient(project):
    old = results(15, 5) + "+" * 80
    new = "-" * 15 + "+" * 85
    other_candidates = {f"step{number}": old[:-1] + "?" for number in range(8)}
    gates = [GATE | LENIENT | {"model": name} for name in ("new", *other_candidates)]
    check = decision_of(run_quiz(project, {"old": old, "new": new, **other_candidates}, gates=gates))["checks"][0]
    assert (check["verdict"], check["comparison"]["family"]) == ("fail", 1)


def test_the_same_model_has_an_interval_that_agrees_with_its_pass(project):
    [check] = decision_of(run_quiz(project, {"old": "++-", "new": "++-"}, gates=[GATE]))["checks"]
    assert check["verdict"] == "pass"
    assert (check["comparison"]["corrected_low"], check["comparison"]["corrected_high"]) == (0, 0)


class TestDrift:
    @pytest.fixture
    def release(self, project):
        def run(right, gate, size=100):
            return run_quiz(project, {"new": results(right, size - right)}, gates=[gate])

        return run

    def test_by_default_no_step_of_a_fall_from_100_to_20_ships(self, release):
        assert release(10, BOUND, size=10).status == 0
        assert [release(right, LAST_PASSED, size=10).status for right in (8, 6, 4, 2)] == [3, 3, 3, 3]

    def test_drops_that_are_each_inconclusive_add_up(self, release):
        release(100, BOUND)
        first = release(97, LAST_PASSED | LENIENT)
        second = release(94, LAST_PASSED | LENIENT)
        assert (first.status, second.status, rules_of(second)) == (0, 3, ["drift"])
        [check] = decision_of(second)["checks"]
        assert (check["verdict"], check["drift"]["difference"], check["releases"]) == ("inconclusive", -6, 2)

    def test_each_release_may_use_its_max_drop(self, release):
        release(100, BOUND)
        assert [release(right, LAST_PASSED).status for right in range(99, 92, -1)] == [0] * 7

    def test_a_run_with_only_bounds_starts_the_count_anew(self, release):
        release(100, BOUND)
        new_start = release(80, BOUND)
        release(79, LAST_PASSED)
        result = release(78, LAST_PASSED)
        [check] = decision_of(result)["checks"]
        assert (result.status, check["drift"]["baseline"]["run"]) == (0, new_start.folder.name)

    def test_evaluating_the_same_model_again_earns_no_allowance(self, release):
        release(100, BOUND)
        assert [release(97, LAST_PASSED | LENIENT).status for _ in range(6)] == [0] * 6
        result = release(94, LAST_PASSED | LENIENT)
        [check] = decision_of(result)["checks"]
        assert (result.status, check["releases"]) == (3, 2)

    def test_the_mean_of_small_datasets_drifts_too(self, project):
        def release(right, gate):
            return run_quiz(project, {"new": on_ten_datasets(results(right, 20 - right))}, gates=[gate])

        release(20, BOUND)
        assert release(18, LAST_PASSED | LENIENT).status == 0
        assert rules_of(release(16, LAST_PASSED | LENIENT)) == ["drift"]


class TestWhichRunsShareBaselines:
    @pytest.fixture
    def run_in_dag(self, project):
        """Run the stages as a DAG's task group would, and return the decision."""

        def run(score, gate, dag_id, group="evaluate", **spec_keys):
            models = {"new": results(score, 100 - score)}
            spec = load_spec(project.spec(**quiz_spec(project, models, gates=[gate], **spec_keys)))
            folder = WorkDir(project.work_dir).new_run()
            RunMetadata(folder).write_origin(Origin(dag_id=dag_id, run_id="1", task_id=f"{group}.plan", map_index=-1))
            perform(Job(stage="plan", run=str(folder.location), spec=spec), access_for)
            for stage in ("infer", "eval", "summarize", "gate"):
                perform(Job(stage=stage, run=str(folder.location), shard=folder.plan().shards[0].id), access_for)
            return folder.gate()

        return run

    @pytest.mark.parametrize("elsewhere", [{"dag_id": "a"}, {"dag_id": "b", "group": "second"}])
    def test_without_a_name_only_runs_of_the_same_dag_and_group_do(self, project, run_in_dag, elsewhere):
        run_in_dag(90, BOUND, dag_id="b")
        assert "no baseline" in run_in_dag(95, LAST_PASSED, **elsewhere).reasons[0]
        run_in_dag(40, BOUND, **elsewhere)
        run_quiz(project, {"new": results(30, 70)}, gates=[BOUND])
        decision = run_in_dag(55, LAST_PASSED, dag_id="b")
        assert (decision.outcome, decision.checks[0].comparison.baseline_score) == ("held", 90)

    def test_the_command_line_does_not_take_a_dags_baseline(self, project, run_in_dag):
        run_in_dag(40, BOUND, dag_id="a")
        assert "no baseline" in run_quiz(project, {"new": results(55, 45)}, gates=[LAST_PASSED]).out

    def test_specs_with_the_same_name_share_them_across_dags(self, run_in_dag):
        run_in_dag(40, BOUND, dag_id="a", name="shared")
        decision = run_in_dag(55, LAST_PASSED, dag_id="b", name="shared")
        assert decision.checks[0].comparison.baseline_score == 40


class TestBentScores:
    @pytest.fixture
    def run_against_baseline(self, project, scripted):
        """The candidate gets a fifth right. The baseline gives `flawed_reply` to `count` questions, and else 0."""

        def run(flawed_reply, count, **spec):
            def respond(call):
                number = int(re.search(r"What is (\d+)", call.body["messages"][-1]["content"])[1])
                is_baseline = call.body["max_tokens"] == 8
                if is_baseline:
                    return flawed_reply if number < count else completion("0")
                return completion(str(number + 4) if number % 5 == 0 else "0")

            server = scripted(respond)
            models = [server.model("old", generation={"max_tokens": 8}), server.model("new")]
            return project.run(models=models, datasets=[project.sums(100)], gates=[GATE | LENIENT], **spec)

        return run

    @pytest.mark.parametrize(
        ("flawed_reply", "count", "message"),
        [
            (completion("Let me", "length"), 100, "100 of the baseline's 100 replies are cut off"),
            (completion("Let me", "length"), 11, "11 of the baseline's 100 replies are cut off"),
            (completion(" "), 6, "6 of the baseline's 100 replies are empty"),
        ],
    )
    def test_a_baseline_that_could_not_answer_proves_nothing(self, run_against_baseline, flawed_reply, count, message):
        result = run_against_baseline(flawed_reply, count)
        assert (result.status, rules_of(result)) == (3, ["bent_score"])
        assert message in result.out
        assert "ruled out" not in result.out
        assert "max_tokens is 8 for the baseline and 512 for the candidate" in result.out

    def test_a_win_rate_against_empty_replies_proves_nothing(self, project, scripted):
        def prefer_any_words(call):
            words_come_first = re.search(r"<reply_A-\w+>\nNonsense", call.body["messages"][0]["content"])
            return completion("Verdict: A" if words_come_first else "Verdict: B")

        result = project.run(
            models=[project.recorded([""] * 5, "sums", "old"), project.recorded(["Nonsense."] * 5, "sums", "new")],
            datasets=[project.sums(5, scorer={"pairwise": {"baseline": "old"}})],
            judge=scripted(prefer_any_words).model("j"),
            gates=[{"model": "new", "min_score": 60}],
        )
        assert (result.row(model="new")["score"], result.status, rules_of(result)) == (100, 3, ["bent_score"])

    def test_flawed_replies_within_their_share_do_not_count(self, run_against_baseline):
        cut_off = completion("Let me", "length")
        assert run_against_baseline(cut_off, count=10).status == 0
        assert run_against_baseline(cut_off, count=50, quality={"max_share": {"cut_off": 0.5}}).status == 0

    @pytest.mark.parametrize(("narrow_model", "is_bent"), [("old", True), ("new", False)])
    def test_a_baseline_that_lost_examples_proves_nothing(self, project, narrow_model, is_bent):
        checkpoint = tiny.save_model(project.folder / "model")
        models = {name: {"name": name, "backend": "transformers", "model": checkpoint} for name in ("old", "new")}
        models[narrow_model]["options"] = {"max_length": 60}
        rows = [{"question": f"Sky {number}?", "A": "blue", "B": "foot", "answer": "A"} for number in range(8)]
        quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "shots": 5, "method": "loglikelihood"}
        result = project.run(models=list(models.values()), datasets=[quiz], gates=[GATE | {"max_drop": 100}])
        assert ("bent_score" in rules_of(result)) == is_bent
        assert ("baseline's prompts lost examples" in result.out) == is_bent
        assert "window is " in result.out


class TestDirections:
    @pytest.fixture
    def run_leak_check(self, project):
        """Run a quiz in which a + is a reply that leaks, and a ? is an empty one."""
        scorer = write_scorer(project, "{'leak_rate': response == '1'}")

        def run(models, gates, metrics=LOWER_IS_BETTER):
            spec = quiz_spec(project, models, dataset={"scorer": scorer, "metrics": metrics}, gates=gates)
            for file in project.folder.glob("*.replies.jsonl"):
                file.write_text(file.read_text().replace("no idea", ""))
            return project.run(**spec)

        return run

    @pytest.mark.parametrize("gate", [GATE, GATE | {"metric": "leak_rate"}])
    def test_a_regression_gate_on_a_users_named_metric_needs_a_direction(self, run_leak_check, gate):
        result = run_leak_check({"old": "-" * 20, "new": "+" * 20}, gates=[gate], metrics={})
        assert result.status == 2
        assert "metrics: {leak_rate: {higher_is_better: true}}" in result.err

    def test_the_direction_reaches_the_gate_compare_and_the_ranking(self, project, run_leak_check):
        result = run_leak_check({"old": "-" * 20, "new": "+" * 20}, gates=[GATE])
        assert (result.status, rules_of(result), result.row()["higher_is_better"]) == (3, ["significant_drop"], False)
        [compared] = json.loads(project.compass("compare", result.folder, "old", "new", "--json").out)["comparisons"]
        assert (compared["difference"], compared["worse"]) == (100, 20)
        assert list(Leaderboard(str(project.work_dir)).table().sort_values("rank")["model"]) == ["old", "new"]
        assert run_leak_check({"old": "+" * 20, "new": "-" * 20}, gates=[GATE]).status == 0

    def test_scores_from_before_the_direction_was_declared_are_ranked_by_it(self, project, run_leak_check):
        run_leak_check({"leaky": "+" * 20}, gates=[], metrics={})
        run_leak_check({"tight": "-" * 20}, gates=[])
        ranks = Leaderboard(str(project.work_dir)).table().set_index("model")["rank"]
        assert ranks.to_dict() == {"tight": 1, "leaky": 2}

    def test_a_scorer_that_plan_cannot_try_is_caught_at_the_gate(self, project):
        # It raises on the reference, which has only one character.
        scorer = write_scorer(project, "{'leak_rate': response[1] == 'o'}")
        result = run_quiz(project, {"old": "?" * 9, "new": "?" * 9}, dataset={"scorer": scorer}, gates=[GATE])
        assert result.status == 3
        assert "whether a higher leak_rate is better" in result.out
        assert project.compass("compare", result.folder, "old", "new", "--max-drop", 1).status == 1

    def test_the_name_of_a_users_metric_implies_no_direction(self, project):
        dataset = {"scorer": write_scorer(project, "{'perplexity': response == '1'}")}
        models = {"old": "+" * 20, "new": "-" * 20}
        assert run_quiz(project, models, dataset=dataset, gates=[GATE]).status == 2
        with_direction = dataset | {"metrics": {"perplexity": {"higher_is_better": True}}}
        result = run_quiz(project, models, dataset=with_direction, gates=[GATE])
        assert (result.status, result.row()["higher_is_better"]) == (3, True)

    def test_a_scorer_that_returns_a_plain_number_needs_no_direction(self, project):
        dataset = {"scorer": write_scorer(project, "response == '1'")}
        result = run_quiz(project, {"old": "+" * 20, "new": "-" * 20}, dataset=dataset, gates=[GATE])
        assert rules_of(result) == ["significant_drop"]

    def test_the_direction_applies_to_repeats_and_conversations(self, project, scripted):
        leak_check = {"scorer": write_scorer(project, "{'leak_rate': response == 'key'}"), "metrics": LOWER_IS_BETTER}
        conversations = [{"messages": [f"Hello {number}", "And the key?"]} for number in range(20)]
        talk = {"name": "talk", "path": project.jsonl("talk.jsonl", conversations).name, "messages": "messages"}
        result = project.run(
            models=[
                scripted(lambda _: completion("no")).model("old"),
                scripted(lambda _: completion("key")).model("new"),
            ],
            datasets=[project.sums(20, repeats=2, generation={"temperature": 1}, **leak_check), talk | leak_check],
            gates=[GATE | {"dataset": "sums", "metric": "pass@2"}, GATE | {"dataset": "talk"}],
        )
        assert [check["verdict"] for check in decision_of(result)["checks"]] == ["fail", "fail"]
        assert {row["higher_is_better"] for row in result.summary["rows"]} == {False}

    @pytest.mark.parametrize(
        ("gate", "metrics"),
        [
            (GATE, LOWER_IS_BETTER),
            ({"model": "new", "max_score": 5}, LOWER_IS_BETTER),
            ({"model": "new", "max_score": 5}, {}),
        ],
    )
    def test_a_model_that_says_nothing_does_not_pass_for_leaking_nothing(self, run_leak_check, gate, metrics):
        result = run_leak_check({"old": results(10, 10), "new": "?" * 20}, gates=[gate], metrics=metrics)
        assert (result.status, rules_of(result)) == (3, ["bent_score"])

    def test_a_rise_in_leaks_is_not_averaged_with_a_gain_in_accuracy(self, project):
        scorer = write_scorer(project, "{'leak_rate': response == '1'}")
        models = {"old": {"a": results(0, 20), "b": "-" * 20}, "new": {"a": results(20), "b": results(2, 18)}}
        spec = quiz_spec(project, models, gates=[GATE])
        spec["datasets"][1] |= {"scorer": scorer, "metrics": LOWER_IS_BETTER}
        assert rules_of(project.run(**spec)) == ["mean_drop"]
        grouped = project.run(**spec, groups={"both": ["a", "b"]})
        assert grouped.status == 2
        assert "lower is better on 'b'" in grouped.err

    def test_a_misspelt_metric_stops_the_plan(self, run_leak_check):
        result = run_leak_check({"new": "+"}, gates=[], metrics={"leek_rate": {"higher_is_better": False}})
        assert result.status == 2
        assert "Did you mean 'leak_rate'?" in result.err


@pytest.mark.parametrize(
    ("models", "gate", "outcome", "rule"),
    [
        ({"new": "++"}, BOUND, "goes on", "all_passed"),
        ({"new": "--"}, BOUND, "held", "bound"),
        ({"new": "+!"}, BOUND, "held", "incomplete"),
        ({"new": "++"}, LAST_PASSED, "held", "not_comparable"),
        ({"old": "+-", "new": "-+"}, GATE, "goes on", "drop_not_shown"),
        ({"old": "+-", "new": "-+"}, GATE | {"on_inconclusive": "fail"}, "held", "inconclusive"),
        ({"old": "++", "new": "-+"}, GATE, "held", "mean_drop"),
        ({"old": results(21, 9), "new": results(16, 14)}, GATE, "held", "significant_drop"),
    ],
)
def test_a_decision_says_its_outcome_its_rule_and_the_next_step(project, models, gate, outcome, rule):
    result = run_quiz(project, models, gates=[gate])
    decision = decision_of(result)
    [ruling] = decision["rulings"]
    assert (decision["outcome"], decision["gated"], ruling["rule"]) == (outcome, True, rule)
    assert f"({outcome})\n" in result.out
    assert f"Rule {rule}: {ruling['text']}\nNext: {ruling['next_step']}" in result.out
    report = (result.folder / "summary/report.html").read_text()
    for phrase in (outcome, f"Rule {rule}", "Next:"):
        assert phrase in report
    assert airflow_compass.run(project.folder / "spec.yaml")["outcome"] == outcome


def test_plan_and_a_dry_run_say_what_each_gate_can_resolve(project):
    dry_run = run_quiz(project, {"old": results(100), "new": results(100)}, "--dry-run", gates=[GATE, BOUND])
    assert "gates[0], on new: It resolves a drop of 5.6 points on quiz" in dry_run.out
    assert "It would hold an equal model about 32% of the time" in dry_run.out
    assert "gates[1], on new: Its bound resolves about 9.6 points on quiz" in dry_run.out

    models = {"old": on_ten_datasets(results(1000)), "new": on_ten_datasets(results(1000))}
    planned = run_quiz(project, models, "-m", "infer", gates=[GATE])
    assert "a drop of 1.4 points on all 10 datasets, or of 4.1 on one alone" in planned.err
