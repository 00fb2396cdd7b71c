"""The runner that docs/guides/add-a-runner.md adds works from Python and from a DAG."""

import json
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import airflow_compass
from airflow_compass import CompassError
from tests.support.project import files_holding

KEY = "open-sesame-4711"
ON_SSH = {"type": "ssh", "host": "gpu-1", "python": sys.executable}


@pytest.mark.airflow
def test_it_infers_and_scores_with_a_key_that_is_never_stored(project, ssh, fake_llm, monkeypatch):
    server = fake_llm("--api-key", KEY)
    connection = {"conn_type": "compass_openai", "host": server.url, "password": KEY}
    monkeypatch.setenv("AIRFLOW_CONN_GATEWAY", json.dumps(connection))
    model = {"name": "api", "backend": "openai", "model": "fake", "conn_id": "gateway"}
    summary = airflow_compass.run(project.spec(models=[model], datasets=[project.sums(3)]), runner=ON_SSH)
    assert (summary["complete"], summary["rows"][0]["score"], server.stats["completions"]) == (True, 100, 3)
    assert ssh() == ["gpu-1", "gpu-1"]
    assert len(list(project.work_dir.glob("*/jobs/*.log"))) == 2
    assert not files_holding(KEY, project.work_dir)


@pytest.mark.airflow
def test_an_operator_runs_its_stage_on_it(project, ssh):
    from airflow.sdk import DAG

    from airflow_compass.operators import ClusterRunner, PlanOperator

    spec = project.spec(models=[project.recorded(["4"], "sums")], datasets=[project.sums(1)])
    with DAG("over_ssh"):
        plan = PlanOperator(task_id="plan", spec=spec, runner=ClusterRunner("ssh", host="gpu-2", python=sys.executable))
    context = {
        "run_id": "r",
        "ti": SimpleNamespace(dag_id="over_ssh", run_id="r", task_id="plan", map_index=-1),
        "dag_run": SimpleNamespace(run_after=datetime.now(UTC)),
    }
    assert [shard["label"] for shard in plan.execute(context)] == ["recorded / sums / 1 of 1"]
    assert ssh() == ["gpu-2"]


@pytest.mark.parametrize(
    ("runner", "message"),
    [
        ({"type": "shh"}, "There is no runner 'shh'. Did you mean 'ssh'"),
        ({"type": "ssh"}, "missing a required.* 'host'"),
        (ON_SSH | {"port": 22}, "unexpected keyword argument 'port'"),
        (ON_SSH | {"max_num_workers": 0}, "max_num_workers must be a whole number"),
    ],
)
def test_wrong_settings_are_named_before_a_run_starts(project, ssh, runner, message):
    spec = project.spec(models=[project.recorded(["4"], "sums")], datasets=[project.sums(1)])
    with pytest.raises(CompassError, match=message):
        airflow_compass.run(spec, runner=runner)
    assert not project.work_dir.exists()
