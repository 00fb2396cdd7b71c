"""Times the leaderboard's pages on PostgreSQL, with a tenth of the runs and with all of them.

Run it as `python -m benchmarks.leaderboard`. Each run has a score for every model on every dataset. The scores are
random, but they are stored and indexed by the code that real runs use. Two models also have replies, for the pages that
show samples.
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
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import psycopg
from playwright.sync_api import sync_playwright

import airflow_compass
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.indexing import index_run
from airflow_compass.leaderboard.run_identity import run_id
from airflow_compass.store import RunFolder, WorkDir, find_run
from scripts.local_postgres import running_postgres

SAMPLES_PER_DATASET = 100
REQUESTS_PER_PAGE = 15
TIMEOUT_SECONDS = 120
COMPARED_MODELS = "run={run}&candidate=model-1&baseline=model-0&baseline_run={run}"
PAGES = {
    "table": "",
    "table, sorted, last page": "?sort=model&page=20",
    "CSV": "scores.csv",
    "history": "history?dataset=dataset-7",
    "runs": "runs",
    "run and gate": "run?run={run}",
    "shards": "shards?run={run}",
    "samples": "samples?run={run}&model=model-1&dataset=dataset-7&status=wrong",
    "comparison": f"compare?{COMPARED_MODELS}",
    "flipped samples": f"flips?{COMPARED_MODELS}&dataset=dataset-7",
}
PAGES_TO_DRAW = ("table", "history")


@dataclass(frozen=True)
class LeaderboardServer:
    """A running `compass leaderboard`."""

    url: str
    newest_run_id: str
    processes: tuple[psutil.Process, ...]
    """The web server, and the PostgreSQL processes that serve it."""

    def page_url(self, path: str) -> str:
        return self.url + path.format(run=self.newest_run_id)

    def cpu_seconds(self) -> float:
        """Return the CPU time that its processes have spent so far."""
        cpu_times = [process.cpu_times() for process in self.processes]
        return sum(times.user + times.system for times in cpu_times)


@dataclass(frozen=True)
class PageTiming:
    """The seconds that one page takes on one server."""

    first: float
    median: float
    cpu: float
    """The mean CPU time of the web server and PostgreSQL. Unlike the others, it hardly depends on other load."""


def write_json_lines(path: Path, rows: Iterable[object]) -> str:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def evaluate_two_models(folder: Path, dataset_count: int) -> RunFolder:
    """Make a real run, with a gate, of two models that get about two thirds of the questions right."""
    rng = random.Random(0)
    questions = [{"question": f"Question {index}?", "answer": 1} for index in range(SAMPLES_PER_DATASET)]
    data_file = write_json_lines(folder / "data.jsonl", questions)
    datasets = [{"name": f"dataset-{number}", "path": data_file} for number in range(dataset_count)]
    models = []
    for name in ("model-0", "model-1"):
        replies = [
            {"dataset": dataset["name"], "index": index, "response": rng.choice("112")}
            for dataset in datasets
            for index in range(SAMPLES_PER_DATASET)
        ]
        reply_file = write_json_lines(folder / f"{name}.jsonl", replies)
        models.append({"name": name, "backend": "recorded", "model": reply_file})
    gate = {"model": "model-1", "baseline": "model-0", "max_drop": 1}
    summary = airflow_compass.run({"models": models, "datasets": datasets, "gates": [gate]}, work_dir=folder / "first")
    return find_run(summary["location"])


def add_random_models(run: RunFolder, model_count: int) -> None:
    """Rewrite the run's plan and summary as if this many models had been evaluated, with random scores."""
    rng = random.Random(1)
    plan, summary = run.plan(), run.summary()
    template_shards = [shard for shard in plan.shards if shard.model == "model-0"]
    template_rows = [row for row in summary.rows if row.model == "model-0"]
    for number in range(len(plan.models), model_count):
        name = f"model-{number}"
        plan.models[name] = plan.models["model-0"]
        for shard in template_shards:
            plan.shards.append(shard.model_copy(update={"model": name, "id": name + shard.id}))
        for row in template_rows:
            score = rng.uniform(10, 90)
            summary.rows.append(
                row.model_copy(update={"model": name, "score": score, "low": score - 8, "high": score + 8})
            )
    # The run's own methods for this would withdraw its gate's decision.
    (run.location / "configs/plan.json").write(plan.model_dump_json(indent=2).encode())
    (run.location / "summary/summary.json").write(summary.model_dump_json(indent=2).encode())


def create_database(postgres_url: str, name: str) -> str:
    """Create a database on the server, and return its URL."""
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return urlsplit(postgres_url)._replace(path=f"/{name}").geturl()


def index_copies(original: RunFolder, count: int, work_dir: WorkDir, database_url: str) -> list[float]:
    """Copy a run into the work dir `count` times and index each copy. Return the seconds that each indexing took."""
    durations = []
    with contextlib.closing(Database(database_url)) as database:
        for _ in range(count):
            run = work_dir.new_run()
            shutil.copytree(original.location.path, run.location.path, dirs_exist_ok=True)
            start = time.perf_counter()
            index_run(database, run)
            durations.append(time.perf_counter() - start)
    return durations


@contextlib.contextmanager
def running_leaderboard(database_url: str, newest_run: RunFolder) -> Iterator[LeaderboardServer]:
    """Serve a database for the length of a `with` block."""
    command = [sys.executable, "-m", "airflow_compass", "leaderboard", "--database", database_url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            url = process.stdout.readline().split()[1]
            # The first request makes the server connect to PostgreSQL.
            httpx.get(f"{url}runs", timeout=TIMEOUT_SECONDS).raise_for_status()
            pids = [process.pid, *postgres_pids(database_url)]
            yield LeaderboardServer(url, run_id(newest_run), processes=tuple(map(psutil.Process, pids)))
        finally:
            process.send_signal(signal.SIGINT)


def postgres_pids(database_url: str) -> list[int]:
    """Return the ids of the PostgreSQL processes that serve this database's other clients."""
    query = """
        SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND usename = user AND pid <> pg_backend_pid()
    """
    with psycopg.connect(database_url) as connection:
        return [pid for (pid,) in connection.execute(query)]


def time_page(load: Callable[[str], object], path: str, servers: list[LeaderboardServer]) -> list[PageTiming]:
    """Time `load` on a page of each server. They take turns, so a change in the machine's speed affects all alike."""
    cpu_at_start = {server: server.cpu_seconds() for server in servers}
    durations: dict[LeaderboardServer, list[float]] = {server: [] for server in servers}
    for _ in range(REQUESTS_PER_PAGE):
        for server in servers:
            start = time.perf_counter()
            load(server.page_url(path))
            durations[server].append(time.perf_counter() - start)
    return [
        PageTiming(
            first=durations[server][0],
            median=statistics.median(durations[server]),
            cpu=(server.cpu_seconds() - cpu_at_start[server]) / REQUESTS_PER_PAGE,
        )
        for server in servers
    ]


def time_downloads(servers: list[LeaderboardServer]) -> dict[str, list[PageTiming]]:
    with httpx.Client(timeout=TIMEOUT_SECONDS) as client:

        def download(url: str) -> None:
            client.get(url).raise_for_status()

        return {name: time_page(download, path, servers) for name, path in PAGES.items()}


def time_drawing(servers: list[LeaderboardServer]) -> dict[str, list[PageTiming]]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def draw(url: str) -> None:
            page.goto(url)
            # A timer that is set in an animation frame fires once that frame is painted.
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        # A user's browser is already running, so its start is not timed.
        draw(servers[0].page_url("runs"))
        return {f"{name}, until Chromium has drawn it": time_page(draw, PAGES[name], servers) for name in PAGES_TO_DRAW}


def print_timings(run_counts: dict[str, int], timings: dict[str, list[PageTiming]]) -> None:
    print(f"Seconds over {REQUESTS_PER_PAGE} requests, with {run_counts['few']} and with {run_counts['many']} runs")
    print("| Page | First request | Median | Server's CPU | Ratio of the medians |")
    print("|---|---|---|---|---|")
    for name, (few, many) in timings.items():
        print(
            f"| {name} | {few.first:.3f}, {many.first:.3f} | {few.median:.3f}, {many.median:.3f} "
            f"| {few.cpu:.3f}, {many.cpu:.3f} | {many.median / few.median:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--datasets", type=int, default=100)
    parser.add_argument("--runs", type=int, default=50)
    arguments = parser.parse_args()
    run_counts = {"few": max(arguments.runs // 10, 1), "many": arguments.runs}

    with tempfile.TemporaryDirectory() as folder, running_postgres() as postgres_url, contextlib.ExitStack() as stack:
        original = evaluate_two_models(Path(folder), arguments.datasets)
        add_random_models(original, arguments.models)
        newest_runs = {}
        indexing_seconds = []
        for name, count in run_counts.items():
            work_dir = WorkDir(f"{folder}/{name}")
            database_url = create_database(postgres_url, name)
            indexing_seconds += index_copies(original, count, work_dir, database_url)
            newest_runs[database_url] = work_dir.runs()[0]
        servers = [stack.enter_context(running_leaderboard(url, run)) for url, run in newest_runs.items()]
        timings = time_downloads(servers) | time_drawing(servers)
    print_timings(run_counts, timings)
    print(f"Indexing one run: {statistics.median(indexing_seconds):.1f} s")


if __name__ == "__main__":
    main()
