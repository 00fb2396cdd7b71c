"""Two teams' gated DAGs share the default work dir, spec name and model name, under a real scheduler."""

import json
import shutil
from pathlib import Path

import pytest

from scripts.local_airflow import LocalAirflow
from tests.support.airflow import AirflowApi, DagRun
from tests.support.project import wait_until
from tests.support.quizzes import quiz_spec, results

pytestmark = [pytest.mark.slow, pytest.mark.airflow]

BOUND = [{"model": "m", "min_score": 10}]
LAST_PASSED = [{"model": "m", "baseline": {"last_passed": True}, "max_drop": 1}]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    dags = tmp_path_factory.mktemp("dags")
    shutil.copy(Path(__file__).parent / "dags/teams.py", dags)
    airflow = LocalAirflow(tmp_path_factory.mktemp("airflow"), dags)
    airflow.migrate()
    with airflow.running():
        yield AirflowApi(airflow)


def write_spec(project, marks, gates):
    return str(project.write("spec.json", json.dumps(quiz_spec(project, {"m": marks}, gates=gates))))


@pytest.fixture
def evaluate(api, project):
    def run(team, marks, gates):
        started = api.start(team, spec=write_spec(project, marks, gates))
        started.wait()
        return started

    return run


def last_notification(project):
    return json.loads((project.folder / "notifications.jsonl").read_text().splitlines()[-1])


def deployments(api):
    return [run["dag_run_id"] for run in api.call("GET", "/dags/deploy/dagRuns")["dag_runs"]]


def test_each_team_has_its_own_baseline_and_only_a_run_that_goes_on_is_deployed(api, project, evaluate):
    shipped = evaluate("team_b", results(90, 10), BOUND).xcom("promote")
    [deployment] = wait_until(lambda: deployments(api), pause=1)
    deploy = DagRun(api, "deploy", deployment)
    assert deploy.wait() == "success"
    [event] = deploy.xcom("deploy")
    assert event.items() >= shipped.items()
    assert (event["verdict"], event["outcome"], event["gated"]) == ("pass", "goes on", True)

    assert evaluate("team_a", results(40, 60), BOUND).states()["promote"] == "success"
    held_run = evaluate("team_b", results(55, 45), LAST_PASSED)
    assert (held_run.states()["gate"], held_run.states()["promote"]) == ("failed", "upstream_failed")
    assert "It would hold an equal model about 32% of the time" in held_run.log("plan")
    reported = held_run.xcom("report")
    result = reported["result"]
    assert (reported["verdict"], result["outcome"], result["scores"]) == ("fail", "held", {"m": {"quiz": 55}})
    assert (result.keys(), result["rulings"][0]["rule"]) == (shipped.keys(), "significant_drop")
    assert "55.00 against 90.00" in result["reasons"][0]
    notification = last_notification(project)
    assert notification["outcome"] == "held"
    assert result["reasons"][0] in notification["text"]
    assert result["url"] in notification["text"]

    skipped = evaluate("team_a", results(20, 80), LAST_PASSED)
    assert skipped.states()["promote"] == "skipped"
    assert "20.00 against 40.00" in skipped.xcom("report")["result"]["reasons"][0]
    assert (deployments(api), api.call("GET", "/assets/events")["total_entries"]) == ([deployment], 2)


def test_a_spec_without_gates_says_so(project, evaluate):
    result = evaluate("team_a", "+-", []).xcom("promote")
    assert (result["gated"], result["rulings"][0]["rule"], last_notification(project)["gated"]) == (
        False,
        "no_gates",
        False,
    )
    assert "no gates (goes on)" in last_notification(project)["text"]


def test_a_cleared_run_neither_rewrites_nor_passes_on_its_earlier_pass(api, project, evaluate):
    run = evaluate("team_a", "++", BOUND)
    shipped = Path(run.xcom("promote")["run"])
    record = {name: (shipped / name).read_bytes() for name in ("configs/plan.json", "summary/gate.json")}
    events = api.call("GET", "/assets/events")["total_entries"]

    broken = project.write("broken", "")
    run.clear("train")
    run.wait()
    assert (run.states()["promote"], run.xcom("report")["verdict"]) == ("upstream_failed", "incomplete")
    assert last_notification(project)["outcome"] == "held"
    assert "a task before it failed" in last_notification(project)["text"]

    broken.unlink()
    write_spec(project, "+!", BOUND)
    run.clear("train")
    run.wait()
    result = run.xcom("report")["result"]
    assert (result["verdict"], result["gated"], result["run"] != str(shipped)) == ("incomplete", True, True)
    assert "has no line for this sample" in result["reasons"][0]
    assert {name: (shipped / name).read_bytes() for name in record} == record
    assert api.call("GET", "/assets/events")["total_entries"] == events
