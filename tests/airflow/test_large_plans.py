"""A large plan fits Airflow's limits on mapped tasks and XCom."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.airflow


def test_20_models_by_100_datasets_fit_airflows_map_length_with_small_references(project, fake_llm):
    from airflow.sdk import DAG

    from airflow_compass.operators import PlanOperator

    server = fake_llm()
    models = [server.model(f"model_{number}") for number in range(20)]
    spec = project.spec(
        models=models, datasets=[project.sums(5) | {"name": f"dataset_{number}"} for number in range(100)]
    )
    with DAG("large"):
        plan = PlanOperator(task_id="plan", spec=spec)
    context = {
        "run_id": "r",
        "ti": SimpleNamespace(dag_id="large", run_id="r", task_id="plan", map_index=-1),
        "dag_run": SimpleNamespace(run_after=datetime.now(UTC)),
    }
    references = plan.execute(context)
    assert 500 < len(references) <= 1024
    assert max(len(json.dumps(reference)) for reference in references) < 2000
