"""What an operator makes of `on_kill` and of the store's errors. tests/airflow does the same under a scheduler."""

import signal
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

from airflow_compass.errors import StoreError
from airflow_compass.operators import PlanOperator
from airflow_compass.operators.compat import AirflowException, AirflowFailException
from tests.support.project import wait_until

CONTEXT = {
    "run_id": "r",
    "ti": SimpleNamespace(dag_id="stopped", run_id="r", task_id="plan", map_index=-1),
    "dag_run": SimpleNamespace(run_after=datetime.now(UTC)),
}


@pytest.fixture
def execute(project, monkeypatch):
    """Execute a task whose stage is a function of its operator, and return the error that Airflow gets."""

    def execute(stage):
        spec = project.spec(models=[project.recorded(["4"], "sums")], datasets=[project.sums(1)])
        with DAG("stopped", schedule=None):
            task = PlanOperator(task_id="plan", spec=str(spec))
        monkeypatch.setattr("airflow_compass.runners.in_process.perform", lambda *_, **__: stage(task))
        with pytest.raises(AirflowException) as raised:
            task.execute(CONTEXT)
        return raised.value

    return execute


def killed_by_a_signal(task):
    earlier_handler = signal.signal(signal.SIGUSR1, lambda *_: task.on_kill())
    try:
        signal.raise_signal(signal.SIGUSR1)
        wait_until(bool)
    finally:
        signal.signal(signal.SIGUSR1, earlier_handler)


def killed_from_a_thread(task):
    threading.Thread(target=task.on_kill).start()
    wait_until(bool)


@pytest.mark.parametrize("stage", [killed_by_a_signal, killed_from_a_thread])
def test_a_killed_task_stops_and_may_be_retried(execute, stage):
    error = execute(stage)
    assert (type(error), str(error)) == (AirflowException, "The task was told to stop. Finished replies are saved.")


@pytest.mark.parametrize(("retryable", "error_class"), [(True, AirflowException), (False, AirflowFailException)])
def test_an_error_of_the_store_is_retried_unless_it_is_a_refusal(execute, retryable, error_class):
    def stage(_):
        raise StoreError("Cannot use the store.", retryable=retryable)

    error = execute(stage)
    assert (type(error), str(error), error.__cause__) == (error_class, "Cannot use the store.", None)
