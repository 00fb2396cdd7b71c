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
# The harness's task for each of our entries.
TASKS = {
    "winogrande": "winogrande",
    "piqa": "piqa",
    "lambada": "lambada_openai",
    "arc_easy": "arc_easy",
    "hellaswag_sample": "hellaswag",
}
JSON_LINES_FILES = {
    "arc_easy": "FormulaMonks/llm-benchmarker-suite/data/ARC/ARC-e/ARC-Easy-Test.jsonl",
    "piqa": "mosaicml/llm-foundry/scripts/eval/local_data/commonsense_reasoning/piqa.jsonl",
    "hellaswag": "RubriksCube/rubriks_cube/data/hellaswag.jsonl",
    "lambada_openai": "cybertronai/bflm/lambada_test.jsonl",
}
SAMPLE_ENTRY = """
from dataclasses import replace
from airflow_compass.datasets.catalog.hellaswag import ENTRY as HELLASWAG
ENTRY = replace(HELLASWAG, name="hellaswag_sample", rows=HELLASWAG.sample_rows, size=None)
"""


def documents(task):
    """Return a task's rows, under the field names that the harness expects."""
    data = Path(os.environ["COMPASS_DATA_DIR"], "github")
    if task == "winogrande":
        with (data / "YingkunZhou/Ollama-MMLU-Pro/benchmark/winogrande-debiased-eval.csv").open() as file:
            return list(csv.DictReader(file, ("index", "sentence", "option1", "option2", "answer")))
    with (data / JSON_LINES_FILES[task]).open() as file:
        rows = [json.loads(line) for line in file]
    for row in rows:
        if task == "arc_easy":
            choices = row["question"]["choices"]
            row["choices"] = {key: [choice[key] for choice in choices] for key in ("text", "label")}
            row["question"] = row["question"]["stem"]
        elif task == "piqa":
            row["goal"] = row["query"].removeprefix("Question: ").removesuffix("\n")
            row["sol1"], row["sol2"] = row["choices"]
            row["label"] = row["gold"]
    return rows


def run_harness(limit, names):
    """Print a line of JSON with the samples' results for each task. This runs in the harness's interpreter."""
    # The harness prints too, which must not mix with the results.
    output, sys.stdout = sys.stdout, sys.stderr
    import datasets
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager
    from transformers import PreTrainedTokenizerFast

    # Its AutoTokenizer would drop the rule for digits that this model's tokenizer.json has.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    model = HFLM(MODEL, tokenizer=tokenizer, dtype="float32", device="cpu", batch_size=8)
    manager = TaskManager()
    for name in names:
        task = TASKS[name]
        rows = datasets.Dataset.from_list(documents(task)[:limit])
        splits = datasets.DatasetDict(dict.fromkeys(("train", "validation", "test"), rows))
        datasets.load_dataset = lambda *_, splits=splits, **__: splits
        evaluation = lm_eval.simple_evaluate(model, tasks=[task], task_manager=manager, bootstrap_iters=0)
        results = [
            {
                "verdicts": [sample["acc"], sample.get("acc_norm")],
                "logprobs": [logprob for logprob, _ in sample["filtered_resps"]],
            }
            for sample in evaluation["samples"][task]
        ]
        print(json.dumps(results, default=float), file=output, flush=True)


def run_compass(name, limit):
    """Return the lines of `compass samples` for one entry."""
    # The harness's interpreter runs this file too, and may lack this package.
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


def compare_entry(name, our_samples, their_samples):
    """Print how the two agree on one entry, and return whether all verdicts are equal."""
    equal = 0
    largest_gap = 0.0
    for ours, theirs in zip(our_samples, their_samples, strict=True):
        if [ours["score"], ours.get("scores", {}).get("accuracy_norm")] == theirs["verdicts"]:
            equal += 1
        for option, logprob in zip(ours["options"], theirs["logprobs"], strict=True):
            largest_gap = max(largest_gap, abs(option["logprob"] - logprob))
    right = sum(sample["score"] for sample in our_samples)
    print(f"{name}: {right:.0f} right; {equal} of {len(our_samples)} equal; largest gap {largest_gap:.1e}", flush=True)
    return equal == len(our_samples)


def compare(python, limit, names):
    """Run the two side by side, and return whether all verdicts are equal."""
    command = [python, __file__, python, "--limit", str(limit), "--harness", "--only", *names]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as harness:
        agreements = [
            compare_entry(name, run_compass(name, limit), json.loads(harness.stdout.readline())) for name in names
        ]
    return all(agreements)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has lm_eval installed")
    parser.add_argument("--limit", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--harness", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.harness:
        run_harness(arguments.limit, arguments.only)
    elif not compare(arguments.python, arguments.limit, arguments.only):
        sys.exit(1)


if __name__ == "__main__":
    main()
