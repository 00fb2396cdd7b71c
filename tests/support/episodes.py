"""A counter as an environment, and a scripted agent that counts with it."""

import re
import textwrap

from tests.support.tool_server import call, results

_COUNTER = '''
import os
import time
from pathlib import Path

from airflow_compass import tool

FOLDER = Path({folder!r})


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


class Counter:
    def __init__(self, row):
        self.task, self.total = row["task"], 0

    @tool
    def add(self, amount: int) -> str:
        """Add to the counter."""
        with (FOLDER / "calls.txt").open("a") as file:
            file.write(f"{{self.task}}\\n")
{in_tool}
        self.total += amount
        return f"{{self.total}}{padding}"

    def score(self, messages):
        return {score}
'''


def counting(project, count=20, *, score="self.total == 2", in_tool="pass", padding="", row=None, **keys):
    """A dataset of counting tasks. The statements `in_tool` run at each call."""
    in_tool = textwrap.indent(in_tool, " " * 8)
    project.write(
        "counter.py", _COUNTER.format(folder=str(project.folder), score=score, in_tool=in_tool, padding=padding)
    )
    rows = [
        {"question": f"Count for task {task}.", "task": task, **(row(task) if row else {})} for task in range(count)
    ]
    path = project.jsonl("counting.jsonl", rows).name
    return {"name": "counting", "path": path, "environment": "counter.py:Counter", **keys}


def tool_runs(project):
    """How often the tool has run."""
    file = project.folder / "calls.txt"
    return len(file.read_text().split()) if file.exists() else 0


def task_of(body):
    return int(re.search(r"task (\d+)", str(body["messages"]))[1])


def count_to_two(body):
    """An agent that takes three steps."""
    return "Done." if len(results(body)) >= 2 else call("add", amount=1)
