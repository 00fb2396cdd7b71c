"""Refreshes a leaderboard every night. Only new models, revisions and samples cost requests.

A model that is `optional` may fail without turning the run red. It keeps its last complete scores, with their date.
"""

from airflow.sdk import DAG

from airflow_compass import EvalTaskGroup

with DAG(
    "compass_leaderboard",
    schedule="@daily",
    max_active_runs=1,
    is_paused_upon_creation=True,
    doc_md=__doc__,
    tags=["compass"],
):
    EvalTaskGroup(spec="evals/leaderboard.yaml")
