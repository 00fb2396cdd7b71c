"""Runs tau2 and AgentDojo on a scripted server, in Inspect alone and through the bridge, and prints a table.

python -m scripts.compare_inspect [TASK ...]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from airflow_compass.datasets import load_dataset
from airflow_compass.spec import DatasetSpec
from benchmarks.measuring import COMPASS
from tests.support.inspect_runs import INSPECT_PYTHON, compare
from tests.support.project import Project

COLUMNS = ["Task", "Samples", "Errors in both", "Equal scores", "Equal messages", "Sums of scores", "Requests"]
COLUMNS += ["Unmatched", "Asked on a rerun"]
CASES = {
    "tau2_airline": {},
    "tau2_retail": {"limit": 10},
    "tau2_telecom": {"limit": 10},
    "tau2_banking": {"limit": 10},
    "agentdojo": {"limit": 60, "task_args": {"with_sandbox_tasks": "no"}},
}


def run_compass(project, **spec):
    command = [*COMPASS, "run", project.spec(**spec)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return next(line.removeprefix("Results: ") for line in output.splitlines() if line.startswith("Results: "))


def main(names):
    os.environ["COMPASS_INSPECT_PYTHON"] = str(INSPECT_PYTHON)
    print("|", " | ".join(COLUMNS), "|")
    print("|---" * len(COLUMNS) + "|")
    for name in names:
        task, keys = f"inspect_evals/{name}", CASES[name]
        ids = [sample.id for sample in load_dataset(DatasetSpec(name=f"inspect:{task}", **keys), seed=0).samples]
        with tempfile.TemporaryDirectory() as folder:
            found = compare(Path(folder), task, partial(run_compass, Project(Path(folder))), ids=ids, reruns=1, **keys)
        totals = ", ".join(f"{metric} {total:g}" for metric, total in found.totals.items())
        cells = [f"`{name}`", found.samples, found.errors, found.equal_scores, found.equal_messages, totals]
        cells += [found.requests, len(found.unmatched_requests), found.requests_of_rerun]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        for request in found.unmatched_requests[:2]:
            print(f"Seen from one side only: ...{request[-1000:]}", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
