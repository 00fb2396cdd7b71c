"""A score belongs to the model and data that it names, and what was decided stays as it is."""

import json
import shutil

import pytest

from tests.support import tiny
from tests.support.quizzes import decision_of

GATES = [{"model": "api", "min_score": 90}]


def file_contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def server(fake_llm):
    return fake_llm()


@pytest.fixture
def spec(project, server):
    station = {"station": str(project.folder / "station")}
    return {"models": [server.model()], "datasets": [project.sums()], "gates": GATES, "outputs": station}


REUSING_FLAGS = [
    ("-r", "-m", "eval"),
    ("-r", "-m", "viz"),
    ("--read-from-station", "-m", "eval", "-w", "elsewhere"),
    ("--read-from-station", "-m", "viz", "-w", "elsewhere"),
]


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


@pytest.mark.parametrize("flags", REUSING_FLAGS, ids=" ".join)
@pytest.mark.parametrize("gates", [GATES, []], ids=["gated", "ungated"])
@pytest.mark.parametrize(
    "change",
    [
        {"model": "newer"},
        {"revision": "2"},
        {"revision": None},
        {"base_url": "http://127.0.0.1:9/v1"},
        {"backend": "openai_responses"},
        {"add": {"system": "Be wrong."}},
        {"options": {"extra_body": {"reasoning_effort": "low"}}},
    ],
    ids=str,
)
def test_another_model_under_an_old_name_gets_no_old_score(project, server, spec, flags, gates, change):
    assert project.run(**spec | {"gates": gates}).status == 0
    result = project.run(*flags, **spec | {"gates": gates, "models": [server.model(**change)]})
    assert (result.status, "those of another model" in result.err, result.out) == (2, True, "")


@pytest.mark.parametrize("flags", REUSING_FLAGS, ids=" ".join)
def test_the_same_model_is_scored_without_a_request(project, server, spec, flags):
    project.run(**spec)
    server.stop()
    result = project.run(*flags, **spec | {"models": [server.model(concurrency=2, options={"timeout": 5})]})
    assert (result.status, result.row()["score"]) == (0, 100)


@pytest.mark.parametrize("first_gates", [GATES, []], ids=["gated", "ungated"])
def test_a_changed_server_without_a_revision_gets_no_old_score(project, server, spec, first_gates):
    spec["models"] = [server.model(revision=None)]
    assert project.run(**spec | {"gates": first_gates}).status == 0
    server.restart("--offset", 1)
    for flags in REUSING_FLAGS:
        result = project.run(*flags, **spec)
        assert (result.status, "Without a revision" in result.err) == (2, True)
    assert project.run("-r", "--dry-run", **spec).out.splitlines()[1].split()[2:4] == ["10", "0"]
    for flags in (["-r"], ["--read-from-station"]):
        result = project.run(*flags, **spec)
        assert (result.status, result.row()["score"]) == (3, 0)


def test_without_a_revision_a_run_is_still_made_in_stages(project, server, spec):
    spec["models"] = [server.model(revision=None)]
    inferred = project.run("-m", "infer", **spec)
    scored = project.run("-r", "-m", "eval", **spec)
    assert (scored.status, scored.folder, server.stats["completions"]) == (0, inferred.folder, 10)


def test_new_weights_in_an_old_folder_get_no_old_score(project):
    folder = project.folder / "model"
    model = {"name": "m", "backend": "transformers", "model": tiny.save_model(folder), "generation": {"max_tokens": 2}}
    spec = {"models": [model], "datasets": [project.sums(2)]}
    project.run("-m", "infer", **spec)
    tiny.save_model(folder, seed=1)
    result = project.run("-r", "-m", "eval", **spec)
    assert (result.status, "differs in weights" in result.err) == (2, True)
    # Scoring needs no weights, but then a gate cannot know whose replies a finished run holds.
    shutil.rmtree(folder)
    assert project.run("-r", "-m", "eval", **spec).status == 0
    assert project.run("-r", "-m", "eval", **spec, gates=[{"model": "m", "min_score": 0}]).status == 2


@pytest.mark.parametrize("first_gates", [[{"model": "api", "min_score": 1}], []], ids=["lenient", "ungated"])
def test_summarizing_again_applies_the_specs_gate(project, fake_llm, first_gates):
    spec = {"models": [fake_llm("--offset", 1).model()], "datasets": [project.sums()]}
    spec["datasets"][0]["scorer"] = {"number": {"tolerance": 1}}
    first = project.run(**spec, gates=first_gates)
    before = file_contents(first.folder)
    result = project.run("-r", "-m", "viz", **spec, gates=[{"model": "api", "max_score": 50}])
    assert (first.status, result.status, file_contents(first.folder)) == (0, 3, before)


def edit_a_row(project, spec):
    file = project.folder / "sums.jsonl"
    file.write_text(file.read_text().replace("is 3 + 4", "is 30 + 4"))
    return spec


CHANGES = {
    "name": lambda project, spec: spec | {"name": "other"},
    "dataset": lambda project, spec: spec | {"datasets": [project.sums(4, "others")]},
    "row": edit_a_row,
    "scorer": lambda project, spec: spec | {"datasets": [spec["datasets"][0] | {"scorer": "exact"}]},
    "generation": lambda project, spec: spec | {"datasets": [spec["datasets"][0] | {"generation": {"max_tokens": 99}}]},
    "gate": lambda project, spec: spec | {"gates": [{"model": "api", "max_score": 5}]},
    "no gate": lambda project, spec: spec | {"gates": []},
}


@pytest.mark.parametrize("mode", ["all", "infer", "eval", "viz"])
@pytest.mark.parametrize("change", CHANGES)
def test_other_work_on_a_decided_run_makes_a_new_run(project, spec, change, mode):
    shipped = project.run(**spec).folder
    before = file_contents(shipped)
    result = project.run("-r", "-m", mode, **CHANGES[change](project, spec))
    assert (result.folder != shipped, file_contents(shipped)) == (True, before)
    assert [path.name for path in project.work_dir.iterdir() if path.name.startswith(".draft")] == []


@pytest.mark.parametrize("flags", [["-m", "infer"], []], ids=["unfinished", "finished"])
def test_another_spec_does_not_take_over_an_ungated_run_either(project, server, flags):
    first = project.run(*flags, models=[server.model()], datasets=[project.sums()]).folder
    before = file_contents(first)
    other = project.run("-r", models=[server.model("other")], datasets=[project.sums(3, "others")])
    assert (other.status, other.folder != first, file_contents(first)) == (0, True, before)


@pytest.mark.parametrize("flags", [[], ["-m", "eval"], ["-m", "viz"]], ids=str)
@pytest.mark.parametrize(("bound", "status"), [({"min_score": 90}, 0), ({"max_score": 90}, 3)])
def test_the_same_spec_shows_the_decision_and_changes_nothing(project, server, flags, bound, status):
    spec = {"models": [server.model()], "datasets": [project.sums()], "gates": [{"model": "api", **bound}]}
    first = project.run(**spec)
    before = file_contents(project.work_dir)
    again = project.run("-r", *flags, **spec)
    assert (again.status, again.out, file_contents(project.work_dir)) == (status, first.out, before)


def test_a_decided_run_can_still_write_more_files(project, spec):
    first = project.run(**spec)
    decision = decision_of(first)
    again = project.compass("run", "-w", project.work_dir, "-r", "-m", "viz", "--analysis-repeat")
    assert (again.status, again.folder, decision_of(again)) == (0, first.folder, decision)
    assert list(first.folder.glob("summary/repeat_analysis_*.json"))


def test_a_new_run_takes_over_the_replies_and_is_not_billed_for_them(project, server):
    spec = {"models": [server.model(prices={"input": 1, "output": 1})], "datasets": [project.sums()]}
    project.run(**spec, gates=GATES)
    shutil.rmtree(project.work_dir / ".cache")
    result = project.run("-r", **spec, gates=[{"model": "api", "min_score": 95}])
    [usage] = result.summary["usage"]
    assert (result.status, server.stats["completions"], usage["cost"], usage["cached_replies"]) == (0, 10, 0, 10)


def test_a_decided_runs_failed_samples_are_asked_in_a_new_run(project, fake_llm, short_waits):
    server = fake_llm("--poison", "POISON")
    spec = {"models": [server.model()], "datasets": [project.sums(20, marked=[2])], "gates": GATES, "allow_failed": 0.1}
    first = project.run(**spec)
    server.restart()
    second = project.run("-r", **spec)
    assert (first.row()["failed"], second.row()["failed"], server.stats["requests"]) == (1, 0, 1)


class TestRecorded:
    def run(self, project, lines, **keys):
        project.jsonl("quiz.jsonl", [{"id": f"q{n}", "question": f"What is {n}?", "answer": n} for n in (1, 2)])
        file = project.jsonl("replies.jsonl", [{"dataset": "quiz", "response": "1", **line} for line in lines])
        model = {"name": "m", "backend": "recorded", "model": file.name}
        return project.run(models=[model], datasets=[{"name": "quiz", "path": "quiz.jsonl", **keys}])

    @pytest.mark.parametrize("keys", [{"id": "id"}, {}], ids=["named", "found"])
    @pytest.mark.parametrize("ids", [("q9", "q2"), ("q2", "q1"), (1, 2)])
    def test_a_line_about_another_sample_is_refused(self, project, keys, ids):
        result = self.run(project, [{"index": index, "id": stated} for index, stated in enumerate(ids)], **keys)
        assert result.status == 2
        assert f"replies.jsonl, line 1: its id is '{ids[0]}', but index 0 of 'quiz' is the sample 'q1'" in result.err

    def test_lines_with_the_right_id_or_none_are_scored(self, project):
        assert self.run(project, [{"index": 0, "id": "q1"}, {"index": 1}], id="id").row()["score"] == 50

    def test_one_file_of_verdicts_serves_only_one_models_recorded_replies(self, project, server):
        judge = project.recorded(["Grade: A"] * 2, "sums", "judge")
        good, bad = (project.recorded([text] * 2, "sums", name) for name, text in (("good", "4"), ("bad", "no")))
        spec = {"datasets": [project.sums(2, scorer="judge")], "judge": judge}
        assert project.run(models=[good], **spec).row()["score"] == 100
        assert "good, bad would share them" in project.run(models=[good, bad], **spec).err
        assert "'api' is asked anew" in project.run(models=[server.model()], **spec).err

    def test_a_verdict_about_another_sample_is_refused(self, project):
        project.jsonl("quiz.jsonl", [{"id": "q1", "question": "Why?", "answer": "So."}])
        project.write("verdicts.jsonl", json.dumps({"dataset": "quiz", "index": 0, "id": "q9", "response": "Grade: A"}))
        judge = {"backend": "recorded", "model": "verdicts.jsonl"}
        quiz = {"name": "quiz", "path": "quiz.jsonl", "scorer": "judge"}
        assert "its id is 'q9'" in project.run(models=[project.recorded(["So."])], datasets=[quiz], judge=judge).err
