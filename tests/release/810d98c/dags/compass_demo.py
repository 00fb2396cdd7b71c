"""Evaluates SmolLM2-135M-Instruct on two small bundled datasets. `make demo` runs it."""

from airflow.sdk import DAG

from airflow_compass import EvalTaskGroup

with DAG("compass_demo", schedule=None, doc_md=__doc__, tags=["compass"]):
    EvalTaskGroup(group_id="evaluate", spec="evals/demo.yaml")
