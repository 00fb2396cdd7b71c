"""Times the leaderboard's pages on PostgreSQL, with a tenth of the runs and with all: python -m benchmarks.leaderboard

Each run has a score for every model on every dataset. The scores are random, and are stored and indexed by the code
that real runs use. Two models also have replies, for the pages that show samples.
"""

import argparse
import contextlib
import json
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
import psycopg
from playwright.sync_api import sync_playwright

import airflow_compass
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.indexing import index_run, run_id
from airflow_compass.records import Plan, Summary
from airflow_compass.store import RunFolder, WorkDir, find_run
from scripts.local_postgres import running_postgres

SAMPLES = 100
REQUESTS = 5


def evaluate_two_models(folder: Path, datasets: int) -> RunFolder:
    chance, names = random.Random(0), [f"dataset-{number}" for number in range(datasets)]
    rows = (json.dumps({"question": f"Question {number}?", "answer": 1}) for number in range(SAMPLES))
    (folder / "data.jsonl").write_text("\n".join(rows))
    for model in ("model-0", "model-1"):
        lines = (
            {"dataset": name, "index": at, "response": chance.choice("112")} for name in names for at in range(SAMPLES)
        )
        (folder / f"{model}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    spec = {
        "models": [
            {"name": path.stem, "backend": "recorded", "model": str(path)} for path in sorted(folder.glob("model-*"))
        ],
        "datasets": [{"name": name, "path": str(folder / "data.jsonl")} for name in names],
        "gates": [{"model": "model-1", "baseline": "model-0", "max_drop": 1}],
    }
    return find_run(airflow_compass.run(spec, work_dir=folder / "first")["location"])


def widened(seed: RunFolder, models: int) -> tuple[Plan, Summary]:
    """The plan and the summary, as if this many models had been evaluated."""
    plan, summary, chance = seed.plan(), seed.summary(), random.Random(1)
    shards, rows = list(plan.shards), list(summary.rows)
    for name in (f"model-{number}" for number in range(2, models)):
        plan.models[name] = plan.models["model-0"]
        shards += [
            own.model_copy(update={"model": name, "id": name + own.id}) for own in plan.shards if own.model == "model-0"
        ]
        for row in (row for row in summary.rows if row.model == "model-0"):
            score = chance.uniform(10, 90)
            rows.append(row.model_copy(update={"model": name, "score": score, "low": score - 8, "high": score + 8}))
    return plan.model_copy(update={"shards": shards}), summary.model_copy(update={"rows": rows})


class Timing(NamedTuple):
    first: float
    median: float
    cpu: float
    """The mean, in the web server and PostgreSQL together. Unlike the others, it hardly depends on other load."""


@contextlib.contextmanager
def serving(database: str) -> Iterator[tuple[str, Callable[[], float]]]:
    """Yields the server's URL, and a clock of the CPU time that it and PostgreSQL have spent."""
    command = [sys.executable, "-m", "airflow_compass", "leaderboard", "--database", database, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = server.stdout.readline().split()[1]
            httpx.get(f"{url}runs", timeout=120).raise_for_status()
            with psycopg.connect(database) as connection:
                others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = user"
                pids = connection.execute(f"{others} AND pid <> pg_backend_pid()").fetchall()
            processes = [psutil.Process(pid) for [pid] in [*pids, [server.pid]]]
            yield url, lambda: sum(sum(process.cpu_times()[:2]) for process in processes)
        finally:
            server.send_signal(signal.SIGINT)


def timed(action: Callable[[], object], cpu: Callable[[], float]) -> Timing:
    seconds, spent = [], cpu()
    for _ in range(REQUESTS):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], statistics.median(seconds), (cpu() - spent) / REQUESTS)


def time_pages(database: str, run: str) -> dict[str, Timing]:
    sides = f"run={run}&candidate=model-1&baseline=model-0&baseline_run={run}"
    pages = {
        "table": "",
        "table, sorted, last page": "?sort=model&page=10",
        "CSV": "scores.csv",
        "history": "history?dataset=dataset-7",
        "runs": "runs",
        "run and gate": f"run?run={run}",
        "shards": f"shards?run={run}",
        "samples": f"samples?run={run}&model=model-1&dataset=dataset-7&status=wrong",
        "comparison": f"compare?{sides}",
        "flipped samples": f"flips?{sides}&dataset=dataset-7",
    }
    with serving(database) as (url, cpu), httpx.Client(base_url=url, timeout=120) as client:
        times = {name: timed(lambda at=path: client.get(at).raise_for_status(), cpu) for name, path in pages.items()}
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            # A user's browser is already running.
            page.goto(f"{url}runs")
            drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
            return times | {
                "table, until Chromium has drawn it": timed(lambda: (page.goto(url), page.evaluate(drawn)), cpu)
            }


def show(stages: tuple[int, int], few: dict[str, Timing], many: dict[str, Timing]) -> None:
    print(f"Seconds over {REQUESTS} requests, with {stages[0]} and with {stages[1]} runs")
    print("| Page | First request | Median | Server's CPU |\n|---|---|---|---|")
    for name in few:
        print(f"| {name} |", *(f"{a:.2f}, {b:.2f} |" for a, b in zip(few[name], many[name], strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    for name, default in (("models", 200), ("datasets", 100), ("runs", 50)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    stages, results, indexing = (max(arguments.runs // 10, 1), arguments.runs), [], []
    with tempfile.TemporaryDirectory() as folder, running_postgres() as url:
        seed, database = evaluate_two_models(Path(folder), arguments.datasets), Database(url)
        plan, summary = widened(seed, arguments.models)
        (seed.location / "configs/plan.json").write(plan.model_dump_json(indent=2).encode())
        (seed.location / "summary/summary.json").write(summary.model_dump_json(indent=2).encode())
        for count in range(1, arguments.runs + 1):
            run = WorkDir(f"{folder}/work").new_run()
            shutil.copytree(seed.location.path, run.location.path, dirs_exist_ok=True)
            start = time.perf_counter()
            index_run(database, run)
            indexing.append(time.perf_counter() - start)
            if count in stages:
                results.append(time_pages(url, run_id(run)))
    show(stages, results[0], results[-1])
    print(f"Indexing one run: {statistics.median(indexing):.1f} s")


if __name__ == "__main__":
    main()
