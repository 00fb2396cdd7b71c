"""Has a judge grade the replies that rules reject, and compare two models. It needs an OpenAI Connection `judge`."""

from airflow.sdk import DAG

from airflow_compass import EvalTaskGroup

with DAG("compass_with_a_judge", schedule=None, doc_md=__doc__, tags=["compass"]):
    EvalTaskGroup(group_id="evaluate", spec="evals/judged.yaml", pairwise=True)
