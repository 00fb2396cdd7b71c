"""Compares each sample's likelihood results with lm-evaluation-harness's, on the same files and the same model.

    python scripts/compare_with_lm_eval.py PATH/TO/ITS/python [--limit 200]

The harness runs its own task definitions. Only their data is replaced, by the files in COMPASS_DATA_DIR.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = {
    "winogrande": "winogrande",
    "piqa": "piqa",
    "lambada": "lambada_openai",
    "arc_easy": "arc_easy",
    "hellaswag_sample": "hellaswag",
}
SAMPLE_ENTRY = """
from dataclasses import replace
from airflow_compass.datasets.catalog.hellaswag import ENTRY as WHOLE
ENTRY = replace(WHOLE, name="hellaswag_sample", rows=WHOLE.sample_rows, size=None)
"""


def documents(task):
    """The rows under the field names that the harness's task expects."""
    data = Path(os.environ["COMPASS_DATA_DIR"], "github")
    if task == "winogrande":
        with (data / "YingkunZhou/Ollama-MMLU-Pro/benchmark/winogrande-debiased-eval.csv").open() as file:
            return list(csv.DictReader(file, ("index", "sentence", "option1", "option2", "answer")))
    path = {
        "arc_easy": "FormulaMonks/llm-benchmarker-suite/data/ARC/ARC-e/ARC-Easy-Test.jsonl",
        "piqa": "mosaicml/llm-foundry/scripts/eval/local_data/commonsense_reasoning/piqa.jsonl",
        "hellaswag": "RubriksCube/rubriks_cube/data/hellaswag.jsonl",
        "lambada_openai": "cybertronai/bflm/lambada_test.jsonl",
    }[task]
    with (data / path).open() as file:
        rows = [json.loads(line) for line in file]
    for row in rows:
        if task == "arc_easy":
            row["choices"] = {key: [own[key] for own in row["question"]["choices"]] for key in ("text", "label")}
            row["question"] = row["question"]["stem"]
        elif task == "piqa":
            row.update(
                goal=row["query"][len("Question: ") : -1],
                sol1=row["choices"][0],
                sol2=row["choices"][1],
                label=row["gold"],
            )
    return rows


def run_harness(limit, names):
    """Prints a JSON line for each task."""
    results, sys.stdout = sys.stdout, sys.stderr
    import datasets
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    model, manager = HFLM(MODEL, dtype="float32", device="cpu", batch_size=8), TaskManager()
    for task in map(TASKS.get, names):
        rows = datasets.Dataset.from_list(documents(task)[:limit])
        splits = datasets.DatasetDict(dict.fromkeys(("train", "validation", "test"), rows))
        datasets.load_dataset = lambda *_, splits=splits, **__: splits
        samples = lm_eval.simple_evaluate(model, tasks=[task], task_manager=manager, bootstrap_iters=0)["samples"][task]
        found = [
            {"verdicts": [own["acc"], own.get("acc_norm")], "logprobs": [pair[0] for pair in own["filtered_resps"]]}
            for own in samples
        ]
        print(json.dumps(found, default=float), file=results, flush=True)


def run_ours(name, limit):
    import airflow_compass
    from airflow_compass.results.reader import RunReader
    from airflow_compass.results.samples import sample_lines
    from airflow_compass.store import find_run

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "hellaswag_sample.py").write_text(SAMPLE_ENTRY)
        os.environ["COMPASS_CATALOG"] = folder
        model = {"name": "m", "backend": "transformers", "model": MODEL, "chat": False, "options": {"dtype": "float32"}}
        dataset = {"name": name, "method": "loglikelihood", "first": limit}
        airflow_compass.run({"work_dir": f"{folder}/work", "models": [model], "datasets": [dataset]})
        return list(sample_lines(RunReader(find_run(f"{folder}/work"))))


def compare(python, limit, names):
    differing = 0
    with subprocess.Popen(
        [python, __file__, python, "--limit", str(limit), "--harness", "--only", *names], stdout=subprocess.PIPE
    ) as harness:
        for name in names:
            pairs = list(zip(run_ours(name, limit), json.loads(harness.stdout.readline()), strict=True))
            equal = sum(
                [own["score"], own.get("scores", {}).get("accuracy_norm")] == other["verdicts"] for own, other in pairs
            )
            gap = max(
                abs(option["logprob"] - logprob)
                for own, other in pairs
                for option, logprob in zip(own["options"], other["logprobs"], strict=True)
            )
            right = sum(own["score"] for own, _ in pairs)
            print(f"{name}: {right:.0f} right; {equal} of {len(pairs)} equal; largest gap {gap:.1e}", flush=True)
            differing += len(pairs) - equal
    return bool(differing)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has lm_eval installed")
    parser.add_argument("--limit", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--harness", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    sys.exit(run_harness(given.limit, given.only) if given.harness else compare(given.python, given.limit, given.only))
