"""The DAGs of test_two_teams.py: two teams' evaluations, and a deployment that follows one of them."""

import json
from pathlib import Path

from airflow.sdk import DAG, Asset, task

from airflow_compass import EvalTaskGroup


@task
def train(params):
    """Fails if a test has put a file named `broken` beside the spec."""
    if Path(params["spec"]).with_name("broken").exists():
        raise RuntimeError("The training failed.")


@task
def promote(result):
    return result


@task(trigger_rule="all_done")
def report(result, verdict):
    return {"result": result, "verdict": verdict}


def record_notification(context):
    message = context["compass"]
    fields = {"verdict": message.verdict, "outcome": message.outcome, "gated": message.gated, "text": message.text}
    with Path(context["params"]["spec"]).with_name("notifications.jsonl").open("a") as file:
        print(json.dumps(fields), file=file)


for team, on_gate_fail in (("team_a", "skip"), ("team_b", "fail")):
    with DAG(team, schedule=None, params={"spec": ""}):
        evaluate = EvalTaskGroup(spec="{{ params.spec }}", on_gate_fail=on_gate_fail, notifiers=[record_notification])
        train() >> evaluate
        promote(evaluate.output)
        report(evaluate.output, evaluate.output["verdict"])

TEAM_B_PASSED = Asset("compass/team_b/evaluate", group="evaluation")

with DAG("deploy", schedule=[TEAM_B_PASSED]):

    @task
    def deploy(triggering_asset_events):
        return [event.extra for event in triggering_asset_events[TEAM_B_PASSED]]

    deploy()
