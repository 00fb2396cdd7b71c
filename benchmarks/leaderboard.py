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
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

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
REQUESTS = 15
SIDES = "run={run}&candidate=model-1&baseline=model-0&baseline_run={run}"
PAGES = {
    "table": "",
    "table, sorted, last page": "?sort=model&page=20",
    "CSV": "scores.csv",
    "history": "history?dataset=dataset-7",
    "runs": "runs",
    "run and gate": "run?run={run}",
    "shards": "shards?run={run}",
    "samples": "samples?run={run}&model=model-1&dataset=dataset-7&status=wrong",
    "comparison": f"compare?{SIDES}",
    "flipped samples": f"flips?{SIDES}&dataset=dataset-7",
}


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


class Server(NamedTuple):
    url: str
    run: str
    """Its newest."""
    cpu: Callable[[], float]
    """A clock of the CPU time that it and PostgreSQL have spent."""


@contextlib.contextmanager
def serving(database: str, run: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "airflow_compass", "leaderboard", "--database", database, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = server.stdout.readline().split()[1]
            httpx.get(f"{url}runs", timeout=120).raise_for_status()
            with psycopg.connect(database) as connection:
                others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = user"
                pids = connection.execute(f"{others} AND pid <> pg_backend_pid()").fetchall()
            processes = [psutil.Process(pid) for [pid] in [*pids, [server.pid]]]
            yield Server(url, run, lambda: sum(sum(process.cpu_times()[:2]) for process in processes))
        finally:
            server.send_signal(signal.SIGINT)


def timed(action: Callable[[Server], object], servers: list[Server]) -> list[Timing]:
    """The servers take turns, so that a change in the machine's speed slows them alike."""
    seconds, spent = {server: [] for server in servers}, {server: server.cpu() for server in servers}
    for _ in range(REQUESTS):
        for server in servers:
            start = time.perf_counter()
            action(server)
            seconds[server].append(time.perf_counter() - start)
    return [
        Timing(own[0], statistics.median(own), (server.cpu() - spent[server]) / REQUESTS)
        for server, own in seconds.items()
    ]


def time_pages(servers: list[Server]) -> dict[str, list[Timing]]:
    with httpx.Client(timeout=120) as client:

        def get(path: str, server: Server) -> None:
            client.get(server.url + path.format(run=server.run)).raise_for_status()

        times = {name: timed(partial(get, path), servers) for name, path in PAGES.items()}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def draw(path: str, server: Server) -> None:
            page.goto(server.url + path)
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        # A user's browser is already running.
        draw("runs", servers[0])
        for name in ("table", "history"):
            times[f"{name}, until Chromium has drawn it"] = timed(partial(draw, PAGES[name]), servers)
    return times


def show(counts: tuple[int, int], times: dict[str, list[Timing]]) -> None:
    print(f"Seconds over {REQUESTS} requests, with {counts[0]} and with {counts[1]} runs")
    print("| Page | First request | Median | Server's CPU | Ratio of the medians |\n|---|---|---|---|---|")
    for name, (few, many) in times.items():
        figures = (f"{a:.3f}, {b:.3f} |" for a, b in zip(few, many, strict=True))
        print(f"| {name} |", *figures, f"{many.median / few.median:.2f} |")


def new_database(server: str, name: str) -> str:
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return urlsplit(server)._replace(path=f"/{name}").geturl()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    for name, default in (("models", 200), ("datasets", 100), ("runs", 50)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    counts, indexing, newest = (max(arguments.runs // 10, 1), arguments.runs), [], {}
    with tempfile.TemporaryDirectory() as folder, running_postgres() as postgres, contextlib.ExitStack() as stack:
        seed = evaluate_two_models(Path(folder), arguments.datasets)
        plan, summary = widened(seed, arguments.models)
        (seed.location / "configs/plan.json").write(plan.model_dump_json(indent=2).encode())
        (seed.location / "summary/summary.json").write(summary.model_dump_json(indent=2).encode())
        for name, count in zip(("few", "many"), counts, strict=True):
            url = new_database(postgres, name)
            with contextlib.closing(Database(url)) as database:
                for _ in range(count):
                    run = WorkDir(f"{folder}/{name}").new_run()
                    shutil.copytree(seed.location.path, run.location.path, dirs_exist_ok=True)
                    start = time.perf_counter()
                    index_run(database, run)
                    indexing.append(time.perf_counter() - start)
            newest[url] = run_id(run)
        times = time_pages([stack.enter_context(serving(url, run)) for url, run in newest.items()])
    show(counts, times)
    print(f"Indexing one run: {statistics.median(indexing):.1f} s")


if __name__ == "__main__":
    main()
