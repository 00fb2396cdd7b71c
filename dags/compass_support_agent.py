"""Has two models play a shop's support agent, and promotes the candidate only if it is as good and as steady.

It needs an OpenAI Connection `llm_gateway` that serves the three models of evals/support.yaml.
"""

from airflow.sdk import DAG, task

from airflow_compass import EvalTaskGroup


@task
def promote(result: dict) -> None:
    """Prints what was evaluated, in place of your deployment."""
    print("Promoting", result["models"]["candidate"]["source"], "with", result["scores"]["candidate"])


with DAG("compass_support_agent", schedule=None, doc_md=__doc__, tags=["compass"]):
    evaluate = EvalTaskGroup(group_id="evaluate", spec="evals/support.yaml", infer_args={"retries": 2})
    promote(evaluate.output)
