"""Scorers from other packages: the guide's, installed with pip, and small faulty ones."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from airflow_compass.errors import InputError
from airflow_compass.records import PlannedScorer
from airflow_compass.scoring import open_scorer, plan_scorer, plugins
from tests.support.servers import completion

ROOT = Path(__file__).parents[2]


def write_guides_files(folder):
    guide = (ROOT / "docs/guides/add-a-scorer.md").read_text()
    for name, text in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', guide, re.S | re.M):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(scope="module")
def installed_guide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    write_guides_files(folder)
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "install", *flags, "--target", "site", "./compass-keywords"]
    subprocess.run(pip, cwd=folder, check=True)
    return folder


@pytest.fixture
def guide(installed_guide, tmp_path):
    """A copy of the guide's files, with its package installed in the folder `site`."""
    return shutil.copytree(installed_guide, tmp_path / "guide")


def run_python(folder, *arguments):
    """Run Python in a new process that sees the packages in the folder's `site`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT)])}
    result = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_guides_spec(folder, *flags):
    output = run_python(folder, "-m", "airflow_compass", "run", "keywords.yaml", *flags)
    run = folder / re.search(r"^Results: (.+)$", output, re.M)[1]
    return {row["metric"]: row for row in json.loads((run / "summary/summary.json").read_text())["rows"]}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_guides_package_scores_a_run_and_a_change_to_its_code_scores_it_again(guide):
    rows = run_guides_spec(guide)
    assert [(name, row["score"], row["primary"], row["higher_is_better"]) for name, row in rows.items()] == [
        ("complete", pytest.approx(100 / 3), True, True),
        ("missed_keywords", 60, False, False),
    ]

    edit(guide / "site/compass_keywords.py", "return word.casefold() in text.casefold()", "return True")
    changed_rows = run_guides_spec(guide, "--reuse")
    assert changed_rows["complete"]["score"] == pytest.approx(200 / 3)
    assert changed_rows["complete"]["protocol"] != rows["complete"]["protocol"]


def test_a_plugins_version_follows_its_release_and_not_its_place(installed_guide, guide):
    def version(folder):
        code = "from airflow_compass.scoring import plan_scorer; print(plan_scorer('keywords', '').version)"
        return run_python(folder, "-c", code)

    original = version(installed_guide)
    assert version(guide) == original
    edit(guide / "site/compass_keywords-1.0.dist-info/METADATA", "Version: 1.0", "Version: 1.1")
    assert version(guide) != original


@pytest.fixture
def add_plugin(tmp_path, monkeypatch):
    """Lay a package out as pip would, with the class `Plugin` made of these lines."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    packages = []

    def add(body, *, name="mine", package="my_plugin", base="Scorer"):
        packages.append(package)
        (site / package).mkdir()
        imports = "from airflow_compass.scoring import BatchScorer, Metric, Score, Scorer"
        (site / package / "__init__.py").write_text(f"{imports}\nclass Plugin({base}):\n{textwrap.indent(body, '  ')}")
        (metadata := site / f"{package}-1.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[airflow_compass.scorers]\n{name} = {package}:Plugin\n")
        return site / package

    yield add
    for package in packages:
        sys.modules.pop(package, None)


def returning(expression):
    return f"def score(self, attempt): return {expression}\n"


def run_quiz(project, scorer="mine", replies=("yes", "no")):
    return project.run(models=[project.recorded(replies)], datasets=[project.sums(len(replies), "quiz", scorer=scorer)])


ALWAYS_RIGHT = returning("Score(values={'accuracy': 1})")
RATIO = "declared_metrics = (Metric(name='share', total='ratio'),)\n"
RATIO_WITHOUT_ANSWER = "def counts_without_answer(self, sample): return {'share': [0, 1]}\n"


def test_a_plugin_that_names_a_form_of_answer_can_have_the_judge_as_its_reader(project, add_plugin, scripted):
    score = "Score(values={'accuracy': 1}) if attempt.reply.text == 'The answer is May.' else Score(unclear=True)"
    add_plugin(returning(score) + "def answer_form(self, sample): return 'a month'")
    server = scripted(lambda call: completion("Answer: May"))
    dataset = project.sums(1, "quiz", scorer="mine", reader="judge")
    result = project.run(models=[project.recorded(["After April."])], datasets=[dataset], judge=server.model("judge"))
    assert result.row()["score"] == 100
    assert "a month" in server.calls[0].body["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("body", "base", "message"),
    [
        ("import no_such_module", "Scorer", "my_plugin (my_plugin:Plugin) does not load: ModuleNotFoundError"),
        ("pass", "object", "is no subclass of airflow_compass.scoring.Scorer"),
        ("pass", "Scorer", "must implement score"),
        (ALWAYS_RIGHT + "def __init__(self): pass", "Scorer", "does not start: TypeError"),
        (ALWAYS_RIGHT + "metrics = ('other',)", "Scorer", "must give its metrics as declared_metrics"),
        (ALWAYS_RIGHT + "declared_metrics = ('other',)", "Scorer", "must give its metrics as declared_metrics"),
        (ALWAYS_RIGHT + RATIO, "Scorer", "from counts_without_answer"),
    ],
)
def test_a_broken_plugin_fails_in_plan(project, add_plugin, body, base, message):
    add_plugin(body, base=base)
    result = run_quiz(project)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (returning("1 / 0"), "raised ZeroDivisionError"),
        (returning("True"), "must return a Score"),
        (returning("Score(values={'accuracy': 80})"), "a value from 0 to 1"),
        (returning("Score(values={'acuracy': 1})"), "each of its metrics: accuracy"),
        (returning("Score(values={'accuracy': 0.2})"), "needs graded=True"),
        (returning("Score(values={'accuracy': 1}, unclear=True)"), "without an answer has no values"),
        (returning("Score(values={'accuracy': 1}, unanswered=True)"), "a primary value of 0"),
        (RATIO + RATIO_WITHOUT_ANSWER + returning("Score(values={'share': 1})"), "must give counts"),
        (
            RATIO + RATIO_WITHOUT_ANSWER + returning("Score(values={'share': 1}, counts={'share': [3, 2]})"),
            "earned <= weight",
        ),
        (ALWAYS_RIGHT + "def score_all(self, attempts): return [Score()]", "1 scores for 2 replies"),
    ],
)
def test_a_plugins_fault_is_a_failure_and_no_score(project, add_plugin, body, message):
    add_plugin(body)
    result = run_quiz(project)
    assert (result.status, result.row()["failed"], result.row()["score"]) == (1, 2, None)
    assert message in result.err


def test_an_exception_fails_only_its_own_sample(project, add_plugin):
    add_plugin(returning("Score(values={'accuracy': {'yes': 1}[attempt.reply.text]})"))
    run_quiz(project)
    assert [sample["status"] for sample in project.samples()] == ["correct", "failed"]


def test_the_declared_order_decides_the_primary_metric(project, add_plugin):
    add_plugin("declared_metrics = (Metric(name='a'), Metric(name='b'))\n" + returning("Score(values=dict(b=1, a=0))"))
    run_quiz(project)
    assert [sample["status"] for sample in project.samples()] == ["wrong", "wrong"]


def test_a_plugin_is_a_step_of_a_cascade_unless_lower_is_better(project, add_plugin):
    add_plugin(ALWAYS_RIGHT)
    assert run_quiz(project, {"cascade": ["exact", "mine"]}).row()["score"] == 100
    lower_is_better = "declared_metrics = (Metric(name='leaks', higher_is_better=False),)\n"
    add_plugin(lower_is_better + ALWAYS_RIGHT, name="leaks", package="other_plugin")
    with pytest.raises(InputError, match="lower is better for leaks"):
        plan_scorer({"cascade": ["exact", "leaks"]}, "test")


def test_a_plan_refuses_a_plugin_whose_data_file_has_changed(add_plugin):
    package = add_plugin(ALWAYS_RIGHT)
    planned = plan_scorer("mine", "test")
    (package / "words.txt").write_text("new")
    # As a new process would.
    plugins._content_digest.cache_clear()
    with pytest.raises(InputError, match="has changed since this run was planned"):
        open_scorer(planned)


def test_a_plan_names_a_plugin_that_is_not_installed():
    with pytest.raises(InputError, match="The mine scorer is not installed here"):
        open_scorer(PlannedScorer(name="mine", version="1"))


def test_a_misspelt_plugin_gets_a_suggestion(add_plugin):
    add_plugin(ALWAYS_RIGHT, name="keywords")
    with pytest.raises(InputError, match="Did you mean 'keywords'"):
        plan_scorer("keyword", "test")


def test_two_plugins_of_one_name_are_both_named(add_plugin):
    add_plugin(ALWAYS_RIGHT)
    add_plugin(ALWAYS_RIGHT, package="other_plugin")
    with pytest.raises(InputError, match=r"registered by the package my_plugin .* and the package other_plugin"):
        plan_scorer("mine", "test")


def test_a_plugin_cannot_take_a_built_in_name(project, add_plugin, caplog):
    add_plugin(ALWAYS_RIGHT, name="exact", package="other_plugin")
    add_plugin(ALWAYS_RIGHT)
    plan_scorer("mine", "test")
    assert "The scorer 'exact' of the package other_plugin" in caplog.text
    assert run_quiz(project, "exact").row()["score"] == 0


def test_a_built_in_scorer_scans_no_entry_points(project, monkeypatch):
    monkeypatch.setattr("airflow_compass.entry_points.entry_points", lambda group: pytest.fail("They were scanned."))
    assert run_quiz(project, "number", replies=["4", "0"]).row()["score"] == 50
