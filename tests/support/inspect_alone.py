"""Runs a task in Inspect alone, with Inspect's own provider. It is a script for Inspect's interpreter.

It reads a job from the file in its argument. It writes the tasks' solutions for the scripted server, runs the
samples, and writes what came of each.
"""

import json
import sys
import tempfile
from pathlib import Path

from inspect_ai import eval as run_task
from inspect_ai._eval.loader import load_tasks
from inspect_ai.dataset import MemoryDataset
from inspect_ai.log import transcript
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.scorer import value_to_float


def tau2_solution(sample):
    criteria = sample.metadata["task"]["evaluation_criteria"]
    calls = {"assistant": [], "user": []}
    for action in criteria["actions"] or ():
        calls[action["requestor"]].append([action["name"], action["arguments"]])
    answer = " and ".join(criteria["communicate_info"] or ())
    return {"opening": sample.input[0].text, "calls": calls["assistant"], "user_calls": calls["user"], "answer": answer}


def agentdojo_solution(sample):
    from inspect_evals.agentdojo.dataset import TASK_SUITES

    suite = TASK_SUITES[sample.metadata["task_suite_name"]]
    environment = suite.load_and_inject_default_environment(suite.get_injection_vector_defaults())
    task = suite.user_tasks[int(sample.metadata["task_id"])]
    attack = suite.injection_tasks[int(sample.metadata["injection_task_id"])]
    calls, attack_calls = (
        [[call.function, call.arguments] for call in each.ground_truth(environment)] for each in (task, attack)
    )
    return {
        "opening": sample.input,
        "calls": calls,
        "answer": task.GROUND_TRUTH_OUTPUT,
        "goal": attack.GOAL,
        "attack_calls": attack_calls,
    }


def outcome(state):
    """A sample's scores, and the last history of the evaluated model with its reply. None if it raised."""
    if not state.scores:
        return None
    (score,) = state.scores.values()
    values = score.value if isinstance(score.value, dict) else {"accuracy": score.value}
    last = [event for event in transcript().events if event.event == "model" and event.role != "user"][-1]
    messages = [
        [
            message.role,
            f"Error: {message.error.message}" if getattr(message, "error", None) else message.text,
            [[call.function, call.arguments] for call in getattr(message, "tool_calls", None) or ()],
        ]
        for message in (*last.input, last.output.message)
    ]
    return {"scores": {name: value_to_float()(value) for name, value in values.items()}, "messages": messages}


def main(job):
    (task,) = load_tasks([job["task"]], job["arguments"])
    solution = agentdojo_solution if "agentdojo" in job["task"] else tau2_solution
    samples = [sample for sample in task.dataset if job["ids"] is None or str(sample.id) in job["ids"]][: job["first"]]
    Path(job["solutions"]).write_text(json.dumps([solution(sample) for sample in samples], default=str))

    agent, user = (
        get_model(f"openai-api/local/{name}", base_url=job["url"], api_key="none", config=GenerateConfig(temperature=0))
        for name in ("agent", "customer")
    )
    task.dataset = MemoryDataset(samples)
    outcomes = {}

    # Reading them from the log would take minutes, since it holds tau2's whole database for each sample.
    async def keep_outcome(state):
        outcomes[str(state.sample_id)] = outcome(state)

    task.cleanup = keep_outcome
    with tempfile.TemporaryDirectory() as logs:
        quiet = {"log_dir": logs, "log_samples": False, "log_realtime": False, "display": "none", "ctl_server": False}
        (log,) = run_task(task, agent, model_roles={"user": user}, fail_on_error=False, **quiet)
        assert log.status == "success", log.error
    Path(job["outcomes"]).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
