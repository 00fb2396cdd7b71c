"""Gates against a baseline that an earlier version of its scorer has scored."""

import json
import shutil

import pytest

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.errors import InputError
from airflow_compass.records import Access
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.jobs import Job, perform
from airflow_compass.scoring.base import Score
from airflow_compass.scoring.number import NumberScorer
from airflow_compass.spec import Spec
from airflow_compass.stages.evaluate.rescoring import has_baselines_to_rescore
from airflow_compass.stages.gate import decide_gates
from airflow_compass.stages.plan import plan_run
from airflow_compass.store import find_run
from tests.support.quizzes import decision_of, quiz_spec, results, run_quiz
from tests.support.servers import Response, ScriptedServer, completion
from tests.support.upgrades import earlier_release

BOUND = {"model": "new", "min_score": 0}
LAST_PASSED = {"model": "new", "baseline": {"last_passed": True}, "max_drop": 5}


def old_run(project, marks, gates=(BOUND,), **spec):
    with earlier_release():
        result = run_quiz(project, {"new": marks}, gates=list(gates), **spec)
    assert result.status == 0, result.err
    return result.folder


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def comparison_of(result):
    return decision_of(result)["checks"][0]["comparison"]


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_worse_model_is_held_although_it_beats_the_old_score(project, is_pinned):
    old = old_run(project, results(40), sharding={"max_samples": 15})
    shutil.rmtree(old / "samples")
    before = files_in(old)
    gate = LAST_PASSED | {"baseline": {"run": old.name}} if is_pinned else LAST_PASSED
    result = run_quiz(project, {"new": results(28, 12)}, gates=[gate], sharding={"max_samples": 9})
    comparison = comparison_of(result)
    assert (result.status, comparison["baseline_score"], comparison["score"], comparison["worse"]) == (3, 100, 70, 12)
    assert comparison["rescored"] == {"metric": "accuracy", "old_score": 50}
    assert "rescored from its stored replies with this scorer, to 100.00. Its old accuracy is 50.00" in result.out
    assert "will fail" not in result.err
    assert files_in(old) == before


def test_groups_and_other_repeats_are_rescored_and_an_unchanged_dataset_is_not(project):
    spec = quiz_spec(project, {"new": {"a": results(20), "b": results(10, 10)}}, groups={"both": ["a", "b"]})
    spec["datasets"][1]["scorer"] = "exact"
    with earlier_release():
        assert project.run(**spec, gates=[BOUND], sharding={"per_model": 1}).status == 0
    lines = [{"dataset": "a", "index": index, "repeat": 1, "response": "1"} for index in range(20)]
    with (project.folder / "new.replies.jsonl").open("a") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
    spec["datasets"][0]["repeats"] = 2
    result = project.run(**spec, gates=[LAST_PASSED | {"dataset": "both"}, LAST_PASSED])
    comparisons = [check["comparison"] for check in decision_of(result)["checks"]]
    assert [(found["baseline_score"], found["rescored"]) for found in comparisons] == [
        (75, {"metric": "mean", "old_score": 50}),
        (100, {"metric": "accuracy", "old_score": 50}),
        (50, None),
    ]


def test_one_subset_is_rescored_where_the_others_differ(project):
    def run(subsets, gate):
        rows = [{"question": f"{name}{n}", "answer": 1, "topic": name} for name in subsets for n in range(10)]
        lines = [
            {"dataset": "quiz", "subset": name, "index": n, "response": "1" if name == "b" and n < 8 else "2"}
            for name in subsets
            for n in range(10)
        ]
        model = {"name": "new", "backend": "recorded", "model": project.jsonl("replies.jsonl", lines).name}
        dataset = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "topic"}
        return project.run(models=[model], datasets=[dataset], gates=[gate], sharding={"max_samples": 7})

    with earlier_release():
        assert run("abc", BOUND).status == 0
    comparison = comparison_of(run("bd", LAST_PASSED | {"dataset": "quiz", "subset": "b"}))
    assert (comparison["baseline_score"], comparison["rescored"]["old_score"], comparison["worse"]) == (80, 40, 0)


def test_drift_is_still_counted_from_a_release_before_the_upgrade(project):
    gate = LAST_PASSED | {"max_drop": 3, "on_inconclusive": "pass"}
    first = old_run(project, results(60))
    old_run(project, results(57, 3), gates=[gate])
    result = run_quiz(project, {"new": results(54, 6)}, gates=[gate])
    [check] = decision_of(result)["checks"]
    assert [ruling["rule"] for ruling in decision_of(result)["rulings"]] == ["drift"]
    assert (check["drift"]["baseline"]["run"], check["drift"]["baseline_score"]) == (first.name, 100)
    assert f"Run {first.name} was rescored" in check["reason"]


def test_the_baselines_unclear_replies_are_those_of_the_new_scorer(project, monkeypatch):
    old_run(project, results(10, 10))
    score = NumberScorer.score
    monkeypatch.setattr(
        NumberScorer,
        "score",
        lambda self, attempt: Score(unclear=True) if attempt.reply.text == "2" else score(self, attempt),
    )
    result = run_quiz(project, {"new": results(20)}, gates=[LAST_PASSED])
    assert [ruling["rule"] for ruling in decision_of(result)["rulings"]] == ["bent_score"]
    assert [(found["kind"], found["replies"]) for found in comparison_of(result)["baseline_caveats"]] == [
        ("unclear", 10)
    ]


def test_what_the_user_changed_is_still_another_protocol(project):
    project.write("mine.py", "def check(response, reference, row):\n    return response == '1'\n")
    cascade = {"scorer": {"cascade": ["number", "mine.py:check"]}}
    old_run(project, results(10), dataset=cascade)

    def reason(dataset):
        result = run_quiz(project, {"new": results(10)}, gates=[LAST_PASSED], dataset=dataset)
        return decision_of(result)["checks"][0]["reason"]

    assert "another protocol: its samples, prompt or method differ" in reason(cascade | {"prompt": "Say {question}"})
    project.write("mine.py", "def check(response, reference, row):\n    return True\n")
    assert "another protocol: your scorer's function differs" in reason(cascade)
    project.write("mine.py", "def check(response, reference, row):\n    return response == '1'\n")
    assert "was rescored" in reason(cascade)
    lenient = {"scorer": {"cascade": [{"number": {"tolerance": 9}}, "mine.py:check"]}}
    assert "another protocol: its scorer or the scorer's settings differ" in reason(lenient)


def test_a_baseline_without_its_replies_holds_the_model(project):
    next(old_run(project, results(10)).rglob("replies.jsonl.gz")).unlink()
    result = run_quiz(project, {"new": results(10)}, gates=[LAST_PASSED])
    assert (result.status, "will fail" in result.err, "the store lacks its replies" in result.out) == (3, True, True)


def test_the_gate_rescores_by_rules_what_evaluate_has_not_and_then_repeats_nothing(project, monkeypatch):
    old_run(project, results(10))
    run = find_run(str(run_quiz(project, {"new": results(10)}, gates=[LAST_PASSED]).folder))
    plan = run.plan()
    shutil.rmtree(run.rescored.path)
    assert has_baselines_to_rescore(run, plan, plan.shards[0])
    assert decide_gates(RunReader(run)).checks[0].comparison.baseline_score == 100
    assert not has_baselines_to_rescore(run, plan, plan.shards[0])
    monkeypatch.setattr(NumberScorer, "score", None)
    assert decide_gates(RunReader(run)).checks[0].comparison.baseline_score == 100


def test_compare_rescores_the_older_run_and_writes_nothing(project):
    old = old_run(project, results(10))
    new = run_quiz(project, {"new": results(9, 1)}).folder
    before = files_in(project.work_dir)
    result = project.compass("compare", new, "new", "new", "--baseline-run", old, "--json")
    [comparison] = json.loads(result.out)["comparisons"]
    assert (comparison["baseline_score"], comparison["rescored"]["old_score"]) == (100, 50)
    assert [flip["baseline"]["status"] for flip in comparison["flips"]] == ["correct"]
    assert "Its old accuracy is 50.00" in project.compass("compare", new, "new", "new", "--baseline-run", old).out
    assert "Take the newer run" in project.compass("compare", old, "new", "new", "--baseline-run", new).err
    assert files_in(project.work_dir) == before


class TestJudged:
    @pytest.fixture
    def judge(self):
        def respond(call):
            return Response({"error": {"message": "No."}}, status=400) if server.refuses in str(call.body) else grade

        grade = completion("Grade: B")
        with ScriptedServer(respond, Response({"data": [{"id": "judge"}, {"id": "other"}]})) as server:
            server.refuses = "nothing at all"
            yield server

    @pytest.fixture
    def run(self, project, judge):
        def run(marks, gate, *flags, model="judge"):
            spec = {"judge": {"backend": "openai", "model": model, "base_url": judge.url}, "gates": [gate]}
            judge.calls.clear()
            return run_quiz(
                project, {"new": marks}, *flags, dataset={"scorer": {"cascade": ["number", "judge"]}}, **spec
            )

        return run

    def test_only_verdicts_that_no_run_has_are_bought_and_they_are_announced_and_counted(self, run, judge):
        with earlier_release():
            old = run("++----", BOUND).folder
        gate = LAST_PASSED | {"baseline": {"run": old.name}, "on_inconclusive": "pass"}
        assert (comparison_of(run("++++++", gate))["baseline_score"], judge.calls) == (pytest.approx(100 / 3), [])

        for folder in (old / ".cache", *old.parent.glob("*/rescored")):
            shutil.rmtree(folder)
        result = run("++++++", gate)
        [usage] = result.summary["usage"]
        assert (len(judge.calls), usage["replies"], "the judge is asked" in result.err) == (4, 4, True)

        again = run("++++++", gate)
        assert (again.status, judge.calls, "the judge is asked" in again.err) == (0, [], False)

    def test_a_judge_that_fails_on_the_baseline_holds_the_model_until_another_try(self, run, judge):
        with earlier_release():
            shutil.rmtree(run("++--", BOUND).folder / ".cache")
        judge.refuses = "question 3"
        held = run("++++", LAST_PASSED)
        assert (held.status, held.summary["complete"]) == (3, True)
        assert "must be rescored, and are not" in held.out
        judge.refuses = "nothing at all"
        assert run("++++", LAST_PASSED, "-r").status == 0

    def test_another_judge_is_another_protocol_and_is_not_asked_about_the_baseline(self, run, judge):
        with earlier_release():
            run("++--", BOUND)
        result = run("++++", LAST_PASSED, model="other")
        assert (result.status, "its judge differs" in result.out, judge.calls) == (3, True, [])


class TestAnOldRunsOwnTasks:
    @pytest.fixture
    def run(self, project):
        return find_run(str(old_run(project, results(20), gates=(), sharding={"max_samples": 10})))

    def perform(self, run, stage, shard=None):
        perform(Job(stage=stage, run=str(run.location), shard=shard and shard.id), lambda _: Access())

    def test_cleared_tasks_keep_the_old_score(self, run):
        shard = run.plan().shards[0]
        for stage in ("infer", "eval"):
            self.perform(run, stage, shard)
        for stage in ("summarize", "gate"):
            self.perform(run, stage)
        assert run.summary().rows[0].score == 50

    def test_an_unscored_shard_needs_a_new_plan_which_keeps_all_replies_and_no_verdict(self, project, run):
        shard = run.plan().shards[0]
        run.shard_file(shard, "verdicts").remove()
        with pytest.raises(InputError, match="clear plan with all that follows it"):
            self.perform(run, "eval", shard)

        spec = quiz_spec(project, {"new": results(20)}, sharding={"max_samples": 10})
        spec["models"][0]["model"] = str(project.folder / spec["models"][0]["model"])
        spec["datasets"][0]["path"] = str(project.folder / "quiz.jsonl")
        with BackendPool(lambda _: Access()) as backends:
            plan = plan_run(Spec.model_validate(spec), run, backends)
        reader = RunReader(run)
        assert [(reader.is_inferred(shard), reader.is_scored(shard)) for shard in plan.shards] == [(True, False)] * 2
