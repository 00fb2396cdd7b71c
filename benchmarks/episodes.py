"""Agent episodes on a scripted server. The ideal is its latencies summed, over the requests in flight."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.api_model import CONCURRENCY, LATENCY_SECONDS, LATENCY_SIGMA, Outcome
from benchmarks.measuring import Usage, measure, peer_program
from benchmarks.ours import run_compass, samples_in, write_jsonl
from tests.support.servers import Response
from tests.support.tool_server import ToolServer, results

EPISODES, STEPS = 500, 5
Client = Callable[[Path, str, Path], Usage]

_OUR_ENVIRONMENT = '''
from airflow_compass import tool


class Counter:
    def __init__(self, row):
        self.total, self.goal = 0, row["goal"]

    @tool
    def add(self, amount: int) -> str:
        """Add to the counter."""
        self.total += amount
        return str(self.total)

    def score(self, messages):
        return self.total == self.goal
'''
_INSPECTS_TASK = '''
from inspect_ai import Task, task
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import store


@tool
def add():
    async def execute(amount: int) -> str:
        """Add to the counter.

        Args:
            amount: What to add.
        """
        store().set("total", store().get("total", 0) + amount)
        return str(store().get("total"))

    return execute


@scorer(metrics=[accuracy()])
def reached():
    async def score(state, target):
        return Score(value=str(store().get("total")) == target.text)

    return score


@task
def work():
    rows = json_dataset("rows.jsonl", lambda row: Sample(row["question"], target=str(row["goal"])))
    return Task(rows, solver=[use_tools(add()), generate()], scorer=reached())
'''


@dataclass
class _Agent:
    """A model that calls the tool at each step but the last. A step takes as long for one client as for another."""

    spans: list[tuple[float, float]] = field(default_factory=list)
    """When each request came, and its latency."""
    last_results: list[str] = field(default_factory=list)

    def __call__(self, body: dict[str, Any]) -> Response:
        so_far = results(body)
        draw = random.Random(f"{body['messages'][0]['content']} {len(so_far)}")
        latency = LATENCY_SECONDS * draw.lognormvariate(-(LATENCY_SIGMA**2) / 2, LATENCY_SIGMA)
        self.spans.append((time.monotonic(), latency))
        time.sleep(latency)
        message: dict[str, Any] = {"role": "assistant", "content": "Done."}
        if len(so_far) < STEPS - 1:
            function = {"name": "add", "arguments": '{"amount": 1}'}
            calls = [{"id": f"call_{len(so_far)}", "type": "function", "function": function}]
            message |= {"content": None, "tool_calls": calls}
        else:
            self.last_results.append(so_far[-1])
        choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
        usage = {"prompt_tokens": 200, "completion_tokens": 20, "total_tokens": 220}
        return Response({"id": "reply", "model": body["model"], "choices": [choice], "usage": usage})


def beside_inspect(folder: Path) -> None:
    """Play the same episodes through us and through Inspect."""
    ours = _case("compass", _compass, folder)
    inspect = _case("inspect", _inspect, folder)
    print(f"=> the whole command is {inspect.usage.seconds / ours.usage.seconds:.2f}x as fast as Inspect")
    print(f"=> first request to last reply is {inspect.asking_seconds / ours.asking_seconds:.2f}x as fast")


def _case(title: str, client: Client, folder: Path) -> Outcome:
    rows = [
        {"question": f"Count to {STEPS - 1}. This is task {number}.", "goal": STEPS - 1} for number in range(EPISODES)
    ]
    agent = _Agent()
    with ToolServer(agent) as server:
        usage = client(folder / title, server.url, write_jsonl(folder / title / "rows.jsonl", rows))
    if len(agent.spans) != EPISODES * STEPS or agent.last_results != [str(STEPS - 1)] * EPISODES:
        raise SystemExit(f"{title}: {len(agent.spans)} requests, or the tool's results, do not fit the episodes.")
    ideal_seconds = sum(latency for _, latency in agent.spans) / CONCURRENCY
    asking_seconds = max(map(sum, agent.spans)) - min(came_at for came_at, _ in agent.spans)
    print(
        f"{title}: {usage}, {usage.seconds / ideal_seconds:.2f}x the ideal of {ideal_seconds:.2f} s; "
        f"first request to last reply {asking_seconds:.2f} s, {asking_seconds / ideal_seconds:.2f}x"
    )
    return Outcome(usage, asking_seconds)


def _compass(folder: Path, url: str, rows: Path) -> Usage:
    (folder / "counter.py").write_text(_OUR_ENVIRONMENT)
    model = {"name": "model", "backend": "openai", "model": "fake", "base_url": url, "concurrency": CONCURRENCY}
    dataset = {"name": "counting", "path": str(rows), "environment": "counter.py:Counter"}
    usage = run_compass(folder, models=[model], datasets=[dataset])
    if any(sample["status"] != "correct" for sample in samples_in(folder)):
        raise SystemExit(f"Not all episodes in {folder} are scored right.")
    return usage


def _inspect(folder: Path, url: str, rows: Path) -> Usage:
    (folder / "work.py").write_text(_INSPECTS_TASK)
    command = [peer_program("inspect", "inspect"), "eval", "work.py", "--model", "openai-api/local/fake"]
    options = ["--display", "none", "--max-connections", CONCURRENCY]
    return measure([*command, *options], folder, LOCAL_BASE_URL=url, LOCAL_API_KEY="none")
