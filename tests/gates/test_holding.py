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
LOWER = {"leak_rate": {"higher_is_better": False}}


def rules_of(result):
    return [ruling["rule"] for ruling in decision_of(result)["rulings"]]


def on_ten(old, new):
    return {name: {f"part{n}": marks for n in range(10)} for name, marks in (("old", old), ("new", new))}


def test_ten_small_datasets_that_all_fall_are_held_by_their_mean(project):
    models = on_ten(results(18, 2), results(11, 9))
    result = run_quiz(project, models, gates=[GATE])
    decision = decision_of(result)
    assert (result.status, decision["outcome"], rules_of(result)) == (3, "held", ["mean_drop"])
    assert {(check["verdict"], check["blocks"]) for check in decision["checks"]} == {("inconclusive", True)}
    assert (
        decision["reasons"][0]
        == "new: its mean over 10 datasets is 35.00 worse than that of old, which is more than 1."
    )
    compared = project.compass("compare", result.folder, "old", "new", "--max-drop", 1)
    assert (compared.status, "Under a gate: held" in compared.out, "mean_drop" in compared.out) == (3, True, True)
    assert run_quiz(project, models, gates=[GATE | LENIENT]).status == 0


@pytest.mark.parametrize(("worse", "status"), [(2, 0), (3, 3)])
def test_a_mean_that_falls_by_exactly_max_drop_goes_on(project, worse, status):
    models = {"old": {"a": results(100), "b": results(100)}, "new": {"a": results(100 - worse, worse), "b": "+" * 100}}
    assert run_quiz(project, models, gates=[GATE]).status == status


def test_a_gain_elsewhere_does_not_excuse_a_significant_drop(project):
    models = {"old": {"a": results(50), "b": results(0, 50)}, "new": {"a": results(30, 20), "b": results(50)}}
    assert rules_of(run_quiz(project, models, gates=[GATE])) == ["significant_drop"]


def test_real_runs_are_decided_as_the_simulations_decide(project):
    random, outcomes = np.random.default_rng(3), set()
    for trial in range(12):
        counts = [(*random.integers(0, [9, 7]).tolist(), 60) for _ in range(3)]
        models = {"old": {}, "new": {}}
        for number, (worse, better, size) in enumerate(counts):
            rest = "+" * (size - worse - better)
            models["old"][f"part{number}"] = results(worse, better) + rest
            models["new"][f"part{number}"] = "-" * worse + "+" * better + rest
        mode = ("auto", "auto", "pass", "fail")[trial % 4]
        held = run_quiz(project, models, gates=[GATE | {"on_inconclusive": mode}]).status == 3
        assert held == is_held([contrast_of_counts(*count) for count in counts], mode)
        outcomes.add(held)
    assert outcomes == {True, False}


def test_a_larger_sweep_makes_no_gate_more_lenient(project):
    old, new = results(15, 5) + "+" * 80, "-" * 15 + "+" * 85
    others = {f"step{n}": old[:-1] + "?" for n in range(8)}
    gates = [GATE | LENIENT | {"model": name} for name in ("new", *others)]
    check = decision_of(run_quiz(project, {"old": old, "new": new, **others}, gates=gates))["checks"][0]
    assert (check["verdict"], check["comparison"]["family"]) == ("fail", 1)


def test_the_same_model_has_an_interval_that_agrees_with_its_pass(project):
    [check] = decision_of(run_quiz(project, {"old": "++-", "new": "++-"}, gates=[GATE]))["checks"]
    assert (check["verdict"], check["comparison"]["corrected_low"], check["comparison"]["corrected_high"]) == (
        "pass",
        0,
        0,
    )


class TestDrift:
    @pytest.fixture
    def release(self, project):
        def run(right, gate, size=100):
            return run_quiz(project, {"new": results(right, size - right)}, gates=[gate])

        return run

    def test_a_fall_from_100_to_20_ships_once_by_no_default(self, release):
        assert release(10, BOUND, 10).status == 0
        assert [release(right, LAST_PASSED, 10).status for right in (8, 6, 4, 2)] == [3, 3, 3, 3]

    def test_steps_that_are_each_unproven_add_up(self, release):
        release(100, BOUND)
        first, second = (release(right, LAST_PASSED | LENIENT) for right in (97, 94))
        assert (first.status, second.status, rules_of(second)) == (0, 3, ["drift"])
        [check] = decision_of(second)["checks"]
        assert (check["verdict"], check["drift"]["difference"], check["releases"]) == ("inconclusive", -6, 2)

    def test_each_release_may_use_its_max_drop(self, release):
        release(100, BOUND)
        assert [release(right, LAST_PASSED).status for right in range(99, 92, -1)] == [0] * 7

    def test_a_run_with_only_bounds_starts_the_count_anew(self, release):
        release(100, BOUND)
        anew = release(80, BOUND)
        release(79, LAST_PASSED)
        result = release(78, LAST_PASSED)
        assert (result.status, decision_of(result)["checks"][0]["drift"]["baseline"]["run"]) == (0, anew.folder.name)

    def test_evaluating_the_same_model_again_earns_no_allowance(self, release):
        release(100, BOUND)
        assert [release(97, LAST_PASSED | LENIENT).status for _ in range(6)] == [0] * 6
        result = release(94, LAST_PASSED | LENIENT)
        assert (result.status, decision_of(result)["checks"][0]["releases"]) == (3, 2)

    def test_the_mean_of_small_datasets_drifts_too(self, project):
        def run(right, gate):
            return run_quiz(project, {"new": on_ten("", results(right, 20 - right))["new"]}, gates=[gate])

        run(20, BOUND)
        assert run(18, LAST_PASSED | LENIENT).status == 0
        assert rules_of(run(16, LAST_PASSED | LENIENT)) == ["drift"]


class TestWhoseBaseline:
    @pytest.fixture
    def in_a_dag(self, project):
        def run(right, gate, dag_id, group="evaluate", **keys):
            spec = load_spec(
                project.spec(**quiz_spec(project, {"new": results(right, 100 - right)}, gates=[gate], **keys))
            )
            folder = WorkDir(project.work_dir).new_run()
            RunMetadata(folder).write_origin(Origin(dag_id=dag_id, run_id="1", task_id=f"{group}.plan", map_index=-1))
            perform(Job(stage="plan", run=str(folder.location), spec=spec), access_for)
            for stage in ("infer", "eval", "summarize", "gate"):
                perform(Job(stage=stage, run=str(folder.location), shard=folder.plan().shards[0].id), access_for)
            return folder.gate()

        return run

    @pytest.mark.parametrize("other", [{"dag_id": "a"}, {"dag_id": "b", "group": "second"}])
    def test_without_a_name_it_is_that_of_the_dags_own_group(self, project, in_a_dag, other):
        in_a_dag(90, BOUND, "b")
        assert "no baseline" in in_a_dag(95, LAST_PASSED, **other).reasons[0]
        in_a_dag(40, BOUND, **other)
        run_quiz(project, {"new": results(30, 70)}, gates=[BOUND])
        decision = in_a_dag(55, LAST_PASSED, "b")
        assert (decision.outcome, decision.checks[0].comparison.baseline_score) == ("held", 90)

    def test_the_command_line_takes_no_dags_baseline(self, project, in_a_dag):
        in_a_dag(40, BOUND, "a")
        assert "no baseline" in run_quiz(project, {"new": results(55, 45)}, gates=[LAST_PASSED]).out

    def test_a_name_of_its_own_is_shared_on_purpose(self, in_a_dag):
        in_a_dag(40, BOUND, "a", name="shared")
        assert in_a_dag(55, LAST_PASSED, "b", name="shared").checks[0].comparison.baseline_score == 40


class TestBentScores:
    @pytest.fixture
    def against(self, project, scripted):
        """The candidate gets a fifth right. The baseline says `bent` to the first `count` questions, and else 0."""

        def run(bent, count, **spec):
            def respond(call):
                number = int(call.body["messages"][-1]["content"].split("What is ")[1].split()[0])
                if call.body["max_tokens"] == 8:
                    return bent if number < count else completion("0")
                return completion(str(number + 4 if number % 5 == 0 else 0))

            server = scripted(respond)
            models = [server.model("old", generation={"max_tokens": 8}), server.model("new")]
            return project.run(models=models, datasets=[project.sums(100)], gates=[GATE | LENIENT], **spec)

        return run

    @pytest.mark.parametrize(
        ("bent", "count", "said"),
        [
            (completion("Let me", "length"), 100, "100 of the baseline's 100 replies are cut off"),
            (completion("Let me", "length"), 11, "11 of the baseline's 100 replies are cut off"),
            (completion(" "), 6, "6 of the baseline's 100 replies are empty"),
        ],
    )
    def test_a_baseline_that_could_not_answer_proves_nothing(self, against, bent, count, said):
        result = against(bent, count)
        assert (result.status, rules_of(result), said in result.out) == (3, ["bent_score"], True)
        assert "ruled out" not in result.out
        assert "max_tokens is 8 for the baseline and 512 for the candidate" in result.out

    def test_nor_does_a_win_rate_against_one(self, project, scripted):
        models = [project.recorded([text] * 5, "sums", name) for name, text in (("old", ""), ("new", "Nonsense."))]
        sums = project.sums(5, scorer={"pairwise": {"baseline": "old"}})
        gates = [{"model": "new", "min_score": 60}]

        def prefers_any_words(call):
            in_first_place = re.search(r"<reply_A-\w+>\nNonsense", call.body["messages"][0]["content"])
            return completion("Verdict: A" if in_first_place else "Verdict: B")

        result = project.run(models=models, datasets=[sums], judge=scripted(prefers_any_words).model("j"), gates=gates)
        assert (result.row(model="new")["score"], result.status, rules_of(result)) == (100, 3, ["bent_score"])

    def test_within_their_share_they_do_not_count(self, against):
        assert against(completion("Let me", "length"), 10).status == 0
        assert against(completion("Let me", "length"), 50, quality={"max_share": {"cut_off": 0.5}}).status == 0

    @pytest.mark.parametrize(("narrow", "held"), [("old", True), ("new", False)])
    def test_a_baseline_that_lost_examples_proves_nothing(self, project, narrow, held):
        folder = tiny.save_model(project.folder / "model")
        models = [
            {
                "name": name,
                "backend": "transformers",
                "model": folder,
                "options": {"max_length": 60} if name == narrow else {},
            }
            for name in ("old", "new")
        ]
        rows = [{"question": f"Sky {n}?", "A": "blue", "B": "foot", "answer": "A"} for n in range(8)]
        quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "shots": 5, "method": "loglikelihood"}
        result = project.run(models=models, datasets=[quiz], gates=[GATE | {"max_drop": 100}])
        assert ("bent_score" in rules_of(result), "baseline's prompts lost examples" in result.out) == (held, held)
        assert "window is " in result.out


class TestDirections:
    @pytest.fixture
    def leaks(self, project):
        """A + is a reply that leaks, and a ? is an empty one."""
        project.write("checks.py", "def leaks(response, reference, row):\n    return {'leak_rate': response == '1'}\n")

        def run(models, gates, metrics=LOWER, **keys):
            dataset = {"scorer": "checks.py:leaks", "metrics": metrics, **keys}
            spec = quiz_spec(project, models, dataset=dataset, gates=gates)
            for file in project.folder.glob("*.replies.jsonl"):
                file.write_text(file.read_text().replace("no idea", ""))
            return project.run(**spec)

        return run

    @pytest.mark.parametrize("gate", [GATE, GATE | {"metric": "leak_rate"}])
    def test_a_regression_gate_on_a_users_dict_needs_one(self, leaks, gate):
        result = leaks({"old": "-" * 20, "new": "+" * 20}, [gate], metrics={})
        assert (result.status, "metrics: {leak_rate: {higher_is_better: true}}" in result.err) == (2, True)

    def test_it_reaches_the_gate_compare_ranks_and_means(self, project, leaks):
        result = leaks({"old": "-" * 20, "new": "+" * 20}, [GATE])
        assert (result.status, rules_of(result), result.row()["higher_is_better"]) == (3, ["significant_drop"], False)
        [compared] = json.loads(project.compass("compare", result.folder, "old", "new", "--json").out)["comparisons"]
        assert (compared["difference"], compared["worse"]) == (100, 20)
        assert list(Leaderboard(str(project.work_dir)).table().sort_values("rank")["model"]) == ["old", "new"]
        assert leaks({"old": "+" * 20, "new": "-" * 20}, [GATE]).status == 0

    def test_scores_from_before_it_was_declared_are_ranked_by_it(self, project, leaks):
        leaks({"leaky": "+" * 20}, [], metrics={})
        leaks({"tight": "-" * 20}, [])
        ranks = Leaderboard(str(project.work_dir)).table().set_index("model")["rank"]
        assert ranks.to_dict() == {"tight": 1, "leaky": 2}

    def test_a_scorer_that_plan_cannot_try_is_caught_at_the_gate(self, project):
        project.write(
            "checks.py", "def leaks(response, reference, row):\n    return {'leak_rate': response[1] == 'o'}\n"
        )
        result = run_quiz(
            project, {"old": "?" * 9, "new": "?" * 9}, dataset={"scorer": "checks.py:leaks"}, gates=[GATE]
        )
        assert (result.status, "whether a higher leak_rate is better" in result.out) == (3, True)
        assert project.compass("compare", result.folder, "old", "new", "--max-drop", 1).status == 1

    def test_a_users_metric_is_not_known_by_its_name(self, project):
        project.write(
            "checks.py", "def fluent(response, reference, row):\n    return {'perplexity': response == '1'}\n"
        )
        dataset, models = {"scorer": "checks.py:fluent"}, {"old": "+" * 20, "new": "-" * 20}
        assert run_quiz(project, models, dataset=dataset, gates=[GATE]).status == 2
        declared = dataset | {"metrics": {"perplexity": {"higher_is_better": True}}}
        result = run_quiz(project, models, dataset=declared, gates=[GATE])
        assert (result.status, result.row()["higher_is_better"]) == (3, True)

    def test_a_plain_number_needs_none(self, project):
        project.write("checks.py", "def same(response, reference, row):\n    return response == '1'\n")
        models = {"old": "+" * 20, "new": "-" * 20}
        assert rules_of(run_quiz(project, models, dataset={"scorer": "checks.py:same"}, gates=[GATE])) == [
            "significant_drop"
        ]

    def test_it_holds_for_repeats_and_in_conversations(self, project, scripted):
        project.write(
            "checks.py", "def leaks(response, reference, row):\n    return {'leak_rate': response == 'key'}\n"
        )
        models = [
            scripted(lambda _, text=text: completion(text)).model(name)
            for name, text in (("old", "no"), ("new", "key"))
        ]
        keys = {"scorer": "checks.py:leaks", "metrics": LOWER}
        talk = project.jsonl("talk.jsonl", [{"messages": [f"Hello {n}", "And the key?"]} for n in range(20)])
        datasets = [
            project.sums(20, repeats=2, generation={"temperature": 1}, **keys),
            {"name": "talk", "path": talk.name, "messages": "messages", **keys},
        ]
        gates = [GATE | {"dataset": "sums", "metric": "pass@2"}, GATE | {"dataset": "talk"}]
        result = project.run(models=models, datasets=datasets, gates=gates)
        assert [check["verdict"] for check in decision_of(result)["checks"]] == ["fail", "fail"]
        assert {row["higher_is_better"] for row in result.summary["rows"]} == {False}

    @pytest.mark.parametrize(
        ("gate", "metrics"),
        [(GATE, LOWER), ({"model": "new", "max_score": 5}, LOWER), ({"model": "new", "max_score": 5}, {})],
    )
    def test_a_model_that_says_nothing_does_not_pass_for_leaking_nothing(self, leaks, gate, metrics):
        result = leaks({"old": results(10, 10), "new": "?" * 20}, [gate], metrics)
        assert (result.status, rules_of(result)) == (3, ["bent_score"])

    def test_a_rise_in_leaks_is_not_averaged_with_a_gain_in_accuracy(self, project):
        project.write("checks.py", "def leaks(response, reference, row):\n    return {'leak_rate': response == '1'}\n")
        models = {"old": {"a": results(0, 20), "b": "-" * 20}, "new": {"a": results(20), "b": results(2, 18)}}
        spec = quiz_spec(project, models, gates=[GATE])
        spec["datasets"][1] |= {"scorer": "checks.py:leaks", "metrics": LOWER}
        assert rules_of(project.run(**spec)) == ["mean_drop"]
        grouped = project.run(**spec, groups={"both": ["a", "b"]})
        assert (grouped.status, "lower is better on 'b'" in grouped.err) == (2, True)

    def test_a_misspelt_metric_stops_the_plan(self, leaks):
        result = leaks({"new": "+"}, [], metrics={"leek_rate": {"higher_is_better": False}})
        assert (result.status, "Did you mean 'leak_rate'?" in result.err) == (2, True)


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
    assert all(
        part in (result.folder / "summary/report.html").read_text() for part in (outcome, f"Rule {rule}", "Next:")
    )
    assert airflow_compass.run(project.folder / "spec.yaml")["outcome"] == outcome


def test_plan_and_a_dry_run_say_what_each_gate_can_resolve(project):
    models = {"old": results(100), "new": results(100)}
    dry = run_quiz(project, models, "--dry-run", gates=[GATE, BOUND]).out
    assert "gates[0], on new: It resolves a drop of 5.6 points on quiz" in dry
    assert "It would hold an equal model about 32% of the time" in dry
    assert "gates[1], on new: Its bound resolves about 9.6 points on quiz" in dry
    planning = run_quiz(project, on_ten(results(1000), results(1000)), "-m", "infer", gates=[GATE]).err
    assert "a drop of 1.4 points on all 10 datasets, or of 4.1 on one alone" in planning
