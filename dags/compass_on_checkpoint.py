"""Evaluates every checkpoint that training announces, then promotes or holds it.

Training emits an event on the Asset `checkpoints`, whose extra names the model as the gateway serves it:
`{"model": "run-7-step-900"}`. Airflow may merge several events into one run, or leave some waiting for a later one.
So the first DAG lists all events, whenever one arrives and every hour. It starts one run of the second DAG for each
event that has none yet.
"""

import json
import os
from pathlib import Path

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Asset, task
from airflow.timetables.assets import AssetOrTimeSchedule
from airflow.timetables.trigger import CronTriggerTimetable

from airflow_compass import EvalTaskGroup
from airflow_compass.notifications import LarkNotifier

CHECKPOINTS = Asset("checkpoints")
EVALUATION_DAG_ID = "compass_evaluate_checkpoint"
REGISTRY = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "models"
MAX_NEW_RUNS = 500


@task(inlets=[CHECKPOINTS])
def new_checkpoints(inlet_events, ti) -> list[dict]:
    """Lists the runs to start. A run's id comes from its event, so no checkpoint is evaluated twice."""
    new_runs = []
    for event in sorted(inlet_events[CHECKPOINTS], key=lambda event: event.id):
        run_id = f"checkpoint_{event.id}"
        if not ti.get_dr_count(EVALUATION_DAG_ID, run_ids=[run_id]):
            new_runs.append({"trigger_run_id": run_id, "conf": event.extra})
    return new_runs[:MAX_NEW_RUNS]


@task
def promote(result: dict) -> None:
    """Records what was evaluated, in place of your model registry."""
    REGISTRY.mkdir(exist_ok=True)
    with (REGISTRY / "promotions.jsonl").open("a") as promotions:
        print(json.dumps({**result["models"]["candidate"], "verdict": result["verdict"]}), file=promotions)


with DAG(
    "compass_on_checkpoint",
    schedule=AssetOrTimeSchedule(timetable=CronTriggerTimetable("@hourly", timezone="UTC"), assets=[CHECKPOINTS]),
    max_active_runs=1,
    is_paused_upon_creation=True,
    doc_md=__doc__,
    tags=["compass"],
):
    TriggerDagRunOperator.partial(
        task_id="start", trigger_dag_id=EVALUATION_DAG_ID, skip_when_already_exists=True, max_active_tis_per_dag=1
    ).expand_kwargs(new_checkpoints())

with DAG(EVALUATION_DAG_ID, schedule=None, params={"model": ""}, max_active_runs=1, doc_md=__doc__, tags=["compass"]):
    evaluate = EvalTaskGroup(
        spec="evals/checkpoints.yaml",
        models=[{"name": "candidate", "model": "{{ params.model }}"}],
        on_gate_fail="skip",
        notifiers=[LarkNotifier("lark_default")],
    )
    promote(evaluate.output)
