"""Evaluates in Kubernetes pods, with the store on S3. docs/kubernetes.md describes the set-up."""

from airflow.sdk import DAG

from airflow_compass import EvalTaskGroup, KubernetesRunner

PARAMS = {"image": "registry.example/compass:0.2.0", "work_dir": "s3://evals/compass", "spec": "evals/on_gpus.yaml"}

with DAG("compass_on_kubernetes", schedule=None, params=PARAMS, doc_md=__doc__, tags=["compass"]):
    EvalTaskGroup(
        group_id="evaluate",
        spec="{{ params.spec }}",
        work_dir="{{ params.work_dir }}",
        store_conn_id="evals_store",
        runner=KubernetesRunner(image="{{ params.image }}", namespace="evals", service_account_name="compass"),
    )
