"""Wires the operators by hand, with a spec that is written in the DAG and a custom scorer."""

from airflow.sdk import DAG, task_group

from airflow_compass.operators import EvalOperator, GateOperator, InferOperator, PlanOperator, SummarizeOperator

SPEC = {
    "name": "by_hand",
    "models": [{"name": "smollm2", "backend": "transformers", "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}],
    "datasets": [
        {
            "name": "facts",
            "path": "evals/data/facts.csv",
            "prompt": "{question} Answer briefly.",
            "scorer": "evals/scorers.py:mentions_answer",
            "generation": {"max_tokens": 24},
            "limit": "{{ params.limit }}",
        }
    ],
    "sharding": {"max_samples": 4},
    "gates": [{"model": "smollm2", "min_score": 25}],
}


@task_group(group_id="shard")
def infer_and_score(reference):
    """In a mapped group, each shard is scored as soon as its own inference ends."""
    infer = InferOperator(task_id="infer", shard=reference, retries=2)
    return EvalOperator(task_id="eval", shard=infer.output)


with DAG("compass_by_hand", schedule=None, params={"limit": 8}, doc_md=__doc__, tags=["compass"]):
    plan = PlanOperator(task_id="plan", spec=SPEC)
    summarize = SummarizeOperator(task_id="summarize", plan=plan.output)
    infer_and_score.expand(reference=plan.output) >> summarize
    GateOperator(task_id="gate", run=summarize.output)
