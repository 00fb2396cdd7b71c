"""Compare a real model's tool calls on transformers with those on vLLM, and with what vLLM's own parser reads."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

import airflow_compass
from airflow_compass.results.reader import RunReader
from airflow_compass.results.samples import sample_lines
from airflow_compass.store import find_run

MODEL = "ibm-granite/granite-4.0-350m"
PORT = 8321
BFCL_SUBSETS = ["simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"]
ORDERS = 8
SHOP = '''
from airflow_compass import tool

class Shop:
    def __init__(self, row):
        self.order_id, self.refunded = row["order_id"], []

    @tool
    def find_order(self, email: str) -> str:
        """Return the id of the order of the customer with this email address."""
        return self.order_id

    @tool
    def refund(self, order_id: str) -> str:
        """Refund an order."""
        self.refunded.append(order_id)
        return "Refunded."

    def score(self, messages):
        return self.refunded == [self.order_id]
'''
# The command `vllm serve` looks for a distribution named vllm, and the CPU build has another name.
SERVER = [
    *[sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", MODEL],
    *["--host", "127.0.0.1", "--port", str(PORT), "--dtype", "float32", "--enforce-eager"],
    *["--max-model-len", "4096", "--enable-auto-tool-choice", "--tool-call-parser", "granite4"],
]
_START_SECONDS = 900


class Outcome(NamedTuple):
    sample: str
    status: str
    calls: list[tuple[str, Any]]
    has_dotted_tools: bool


def check_tools(folder: Path) -> bool:
    """Run 50 BFCL questions and an environment in three ways. Equal prompts must give equal calls and verdicts."""
    datasets = _write_datasets(folder)
    options = {"dtype": "float32", "max_length": 4096}
    expected = _run("transformers", folder, datasets, backend="transformers", options=options)
    offline = _run("vllm", folder, datasets, backend="vllm", options=options | {"enforce_eager": True})
    engine_agrees = not _differences("vllm", offline, expected)
    with _serving(SERVER) as base_url:
        served = _run("vllm serve", folder, datasets, backend="openai", base_url=base_url, concurrency=32)
    # An API gets a name's dots as underscores, so the model sees another prompt there.
    server_agrees = all(outcome.has_dotted_tools for outcome in _differences("vllm serve", served, expected))
    return engine_agrees and server_agrees


def _differences(title: str, outcomes: list[Outcome], expected: list[Outcome]) -> list[Outcome]:
    pairs = [(ours, theirs) for ours, theirs in zip(outcomes, expected, strict=True) if ours != theirs]
    print(f"{title}: {len(outcomes) - len(pairs)} of {len(outcomes)} samples as on transformers", flush=True)
    for ours, theirs in pairs:
        print(f"  {title}: {ours}\n  transformers: {theirs}")
    return [ours for ours, _ in pairs]


def _write_datasets(folder: Path) -> list[dict[str, Any]]:
    rows = []
    for number in range(ORDERS):
        order_id = f"A{100 + 37 * number}"
        by_email = f"My email is customer{number}@example.com. Find my order, and then refund it."
        rows.append({"question": by_email if number % 2 else f"Please refund order {order_id}.", "order_id": order_id})
    (folder / "orders.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "shop.py").write_text(SHOP)
    return [
        {"name": "bfcl", "subsets": BFCL_SUBSETS, "first": 10},
        {"name": "orders", "path": f"{folder}/orders.jsonl", "environment": f"{folder}/shop.py:Shop", "max_steps": 5},
    ]


def _run(title: str, folder: Path, datasets: list[dict[str, Any]], **model_keys: Any) -> list[Outcome]:
    """Print a run's scores, and return each sample's calls and verdict."""
    model = {"name": "granite", "model": MODEL, "generation": {"max_tokens": 256}, **model_keys}
    summary = airflow_compass.run({"models": [model], "datasets": datasets}, work_dir=folder / title.replace(" ", "-"))
    if not summary["complete"]:
        raise SystemExit(summary["incomplete_shards"][0]["problem"])
    lines = list(sample_lines(RunReader(find_run(summary["location"]))))
    for dataset in datasets:
        verdicts = [line["status"] for line in lines if line["dataset"] == dataset["name"]]
        print(f"{title}, {dataset['name']}: {verdicts.count('correct')} of {len(verdicts)} right", flush=True)
    return list(map(_outcome, lines))


def _outcome(line: dict[str, Any]) -> Outcome:
    calls = [call for message in line.get("messages", [line]) for call in message.get("tool_calls") or ()]
    return Outcome(
        sample=f"{line['dataset']}/{line['subset']}/{line['index']}",
        status=line["status"],
        calls=[(call["name"], call.get("malformed", call["arguments"])) for call in calls],
        has_dotted_tools=any("." in tool["function"]["name"] for tool in line.get("tools", ())),
    )


@contextlib.contextmanager
def _serving(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(command) as server:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_up():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{' '.join(command)} did not start.")
                time.sleep(1)
            yield f"http://127.0.0.1:{PORT}/v1"
        finally:
            server.terminate()


def _is_up() -> bool:
    with contextlib.suppress(httpx2.TransportError):
        return httpx2.get(f"http://127.0.0.1:{PORT}/health").is_success
    return False
