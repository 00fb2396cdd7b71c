"""What a run costs apart from the model: start-up, a cached rerun, and growth with the number of samples."""

import json
import sys
from pathlib import Path

from airflow_compass.backends.prompts import as_text
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.cache import ModelCache
from airflow_compass.records import Access, Option, Reply
from airflow_compass.results.reader import RunReader
from airflow_compass.spec import load_spec
from airflow_compass.stages.plan import plan_run
from airflow_compass.store import WorkDir
from benchmarks.measuring import COMPASS, Usage, measure, model_folder
from benchmarks.ours import run_compass, write_jsonl


def start_up(folder: Path) -> None:
    """Time `--help` and a fully cached rerun of MMLU, beside the imports that a peer cannot avoid."""
    importing = _best_of_three(
        [sys.executable, "-c", "import torch; from transformers import AutoModelForCausalLM"], folder
    )
    print(f"importing torch and AutoModelForCausalLM: {importing}")
    _fill_cache(folder)
    for name, arguments in (("compass --help", ["--help"]), ("a cached rerun of all of MMLU", ["run", "spec.json"])):
        usage = _best_of_three([*COMPASS, *arguments], folder)
        print(f"{name}: {usage} => {usage.computing / importing.computing:.2f}x")


def growth(folder: Path) -> None:
    """Show how time and memory grow with ten times the samples."""
    few = _recorded_run(folder, datasets=1, samples=15_000)
    for datasets, samples in ((10, 15_000), (1, 150_000)):
        many = _recorded_run(folder, datasets, samples)
        print(f"=> {many.computing / few.computing:.1f}x the time, {many.megabytes / few.megabytes:.1f}x the memory")


def _recorded_run(folder: Path, datasets: int, samples: int) -> Usage:
    project = folder / f"{datasets}x{samples}"
    names = [f"sums{number}" for number in range(datasets)]
    replies = []
    for added, name in enumerate(names):
        rows = [{"question": f"What is {n} + {added}?", "answer": n + added} for n in range(samples)]
        write_jsonl(project / f"{name}.jsonl", rows)
        replies += [{"dataset": name, "index": n, "response": f"The answer is {n + added}."} for n in range(samples)]
    model = {"name": "model", "backend": "recorded", "model": str(write_jsonl(project / "replies.jsonl", replies))}
    usage = run_compass(project, models=[model], datasets=[{"name": name, "path": f"{name}.jsonl"} for name in names])
    print(f"{datasets} x {samples} recorded samples: {usage}")
    return usage


def _best_of_three(command: list[str], folder: Path) -> Usage:
    return min((measure(command, folder) for _ in range(3)), key=lambda usage: usage.computing)


def _fill_cache(folder: Path) -> None:
    """Cache made-up replies of the real size for all of MMLU. Computing real ones takes a CPU an hour."""
    model = {"name": "model", "backend": "transformers", "model": model_folder(), "chat": False}
    spec = {"work_dir": "work", "models": [model], "datasets": [{"name": "mmlu", "method": "loglikelihood"}]}
    (folder / "spec.json").write_text(json.dumps(spec))
    run = WorkDir(folder / "work").new_run()
    plan = plan_run(load_spec(folder / "spec.json"), run, BackendPool(lambda _: Access()))
    cache = ModelCache(run, plan, plan.models["model"])
    with cache.saving():
        for _, request in RunReader(run, plan).requests(plan.shards[0]):
            options = [Option(text=f" {letter}", logprob=-request.seed / 1e9, tokens=1) for letter in "ABCD"]
            cache.save(request, Reply(prompt=as_text(request), options=options))
