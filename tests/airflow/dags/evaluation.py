"""The DAGs of test_scheduler.py."""

from datetime import timedelta

from airflow.sdk import DAG, task

from airflow_compass import EvalTaskGroup

RETRYING = {"retries": 1, "retry_delay": timedelta(0)}


@task
def promote(result, verdict):
    return {"result": result, "verdict": verdict}


@task.skip_if(lambda context: context["params"]["skip"])
@task
def train():
    return "fake"


with DAG("evaluation", schedule=None, params={"spec": ""}, default_args=RETRYING):
    evaluate = EvalTaskGroup(group_id="evaluate", spec="{{ params.spec }}", infer_args={"retries": 0})
    promote(evaluate.output, evaluate.output["verdict"])

with DAG("holding", schedule=None, params={"spec": "", "skip": False}, default_args=RETRYING):
    evaluate = EvalTaskGroup(spec="{{ params.spec }}", models=[{"name": "api", "model": train()}], on_gate_fail="skip")
    evaluate >> promote("", "")

with DAG("literal_key", schedule=None):
    # Airflow stores this file's source, so the key must not stand in it in one piece.
    key = "-".join(["literal", "9d2e", "41b7"])
    model = {"name": "api", "backend": "openai", "model": "fake", "api_key": key}
    EvalTaskGroup(spec={"models": [model], "datasets": ["gsm8k"]})
