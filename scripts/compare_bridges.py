"""Compares each sample's result through the bridges with that of OpenCompass and of lm-evaluation-harness alone.

    python -m scripts.compare_bridges [--only opencompass] [--folder KEEP_IT_HERE]

Each tool gets an environment under COMPASS_BENCH_DIR, and runs its own unchanged definitions through its own command
line. Their data comes from COMPASS_DATA_DIR, laid out where they look for it.
"""

import argparse
import functools
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from transformers import PreTrainedTokenizerFast

from airflow_compass.results.reader import RunReader
from airflow_compass.results.samples import sample_lines
from airflow_compass.store import find_run
from benchmarks.measuring import COMPASS, lm_eval_model_args, measure, model_folder, peer_program
from scripts.compare_with_lm_eval import documents

MAX_TOKENS = 32
"""The reply length for an OpenCompass config that sets none."""
MAX_LOGPROB_GAP = 1e-3

model_path = functools.cache(model_folder)


@dataclass(frozen=True)
class Case:
    """The first samples of one of a tool's datasets, put to a chat model or a base model."""

    name: str
    chat: bool
    limit: int
    package: str = ""
    """The package under opencompass.configs.datasets that holds the config."""

    @property
    def stem(self):
        """The start of the config's variable, and of its abbr."""
        return self.package.removeprefix("SuperGLUE_")


@dataclass(frozen=True)
class Outcome:
    """What one side made of a case."""

    samples: list[dict]
    score: float


CASES = {
    "opencompass": [
        Case("gsm8k_gen", chat=True, limit=4, package="gsm8k"),
        Case("ARC_c_gen", chat=True, limit=16, package="ARC_c"),
        Case("ARC_c_gen", chat=False, limit=16, package="ARC_c"),
        Case("ARC_e_ppl", chat=False, limit=32, package="ARC_e"),
        Case("SuperGLUE_COPA_ppl", chat=False, limit=32, package="SuperGLUE_COPA"),
    ],
    "lm_eval": [
        Case("gsm8k", chat=False, limit=4),
        Case("winogrande", chat=False, limit=32),
        Case("lambada_openai", chat=False, limit=32),
        Case("arc_easy", chat=False, limit=32),
        Case("arc_easy", chat=True, limit=32),
    ],
}
OPENCOMPASS_CONFIG = """
from mmengine.config import read_base
from opencompass.models import {model_class}
with read_base():
{imports}
datasets = []
for configs, limit in [{limits}]:
    configs[0]['reader_cfg']['test_range'] = f'[:{{limit}}]'
    datasets += configs
del configs
models = [dict(type={model_class}, abbr='m', path={model!r}, max_out_len={tokens}, batch_size=1,
               run_cfg=dict(num_gpus=0), model_kwargs=dict(torch_dtype='torch.float32', device_map='cpu'))]
"""


def lay_out_data(folder):
    """Put the data where each tool looks for it, so that neither needs the network."""
    data = Path(os.environ["COMPASS_DATA_DIR"], "github")
    gsm8k = data / "openai/grade-school-math/grade_school_math/data"
    suite = data / "FormulaMonks/llm-benchmarker-suite/data"
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name, source in {"gsm8k": gsm8k, "ARC": suite / "ARC", "SuperGLUE": suite / "SuperGLUE"}.items():
        if not (folder / "data" / name).exists():
            (folder / "data" / name).symlink_to(source)
    # The datasets library takes a local folder of a repository's name for that repository.
    gsm8k_splits = {split: (gsm8k / f"{split}.jsonl").read_text() for split in ("train", "test")}
    write_hub_repository(folder / "openai/gsm8k", "main", gsm8k_splits)
    write_hub_repository(folder / "allenai/winogrande", "winogrande_xl", equal_splits("winogrande"))
    write_hub_repository(folder / "allenai/ai2_arc", "ARC-Easy", equal_splits("arc_easy"))
    write_hub_repository(folder / "EleutherAI/lambada_openai", "default", equal_splits("lambada_openai"))


def write_hub_repository(repository, config, splits):
    repository.mkdir(parents=True, exist_ok=True)
    for split, text in splits.items():
        (repository / f"{split}.jsonl").write_text(text)
    files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
    configs = json.dumps([{"config_name": config, "data_files": files}])
    (repository / "README.md").write_text(f"---\nconfigs: {configs}\n---\n")


def equal_splits(task):
    """Return the task's rows as JSON Lines, under the name of every split."""
    text = "".join(json.dumps(row) + "\n" for row in documents(task))
    return dict.fromkeys(("train", "validation", "test"), text)


def read_latest(folder, pattern):
    """Return the text of the newest matching file. Both tools put the time into their paths."""
    return max(folder.glob(pattern)).read_text()


def run_opencompass(folder, cases, chat):
    """Run the cases through OpenCompass's command line, and yield the outcome of each."""
    model_class = "HuggingFacewithChatTemplate" if chat else "HuggingFaceBaseModel"
    imports = [
        f"    from opencompass.configs.datasets.{case.package}.{case.name} import {case.stem}_datasets"
        for case in cases
    ]
    config = OPENCOMPASS_CONFIG.format(
        model_class=model_class,
        imports="\n".join(imports),
        limits=", ".join(f"({case.stem}_datasets, {case.limit})" for case in cases),
        model=model_path(),
        tokens=MAX_TOKENS,
    )
    (folder / "config.py").write_text(config)
    work_dir = folder / f"opencompass-{model_class}"
    if not list(work_dir.glob("*/summary")):
        command = [peer_program("opencompass", "opencompass"), "config.py", "--debug", "-w", work_dir]
        measure(command, folder, COMPASS_DATA_CACHE=str(folder))
    for case in cases:
        abbr = case.stem.replace("_", "-")
        predictions = json.loads(read_latest(work_dir, f"*/predictions/m/{abbr}.json"))
        results = json.loads(read_latest(work_dir, f"*/results/m/{abbr}.json"))
        samples = [
            opencompass_sample(prediction, results["details"], position)
            for position, prediction in enumerate(predictions.values())
        ]
        yield Outcome(samples, results["accuracy"])


def opencompass_sample(prediction, details, position):
    if isinstance(details, list):
        extracted = details[position]["pred"][0]
        is_right = details[position]["correct"][0]
    else:
        extracted = details[str(position)]["predictions"]
        is_right = extracted == details[str(position)]["references"]
    labels = [label for key, label in prediction.items() if key.startswith("label: ")]
    return {
        "response": None if labels else prediction["prediction"],
        "texts": [label["prompt"] for label in labels],
        "logprobs": [-label["PPL"] for label in labels],
        "extracted": extracted,
        "scores": [float(is_right)],
    }


def run_lm_eval(folder, cases, chat):
    """Run the cases through the harness's command line, once for each limit, and yield the outcome of each."""
    work_dirs = {case.limit: folder / f"lm_eval-{chat}-{case.limit}" for case in cases}
    for limit, work_dir in work_dirs.items():
        if work_dir.exists():
            continue
        command = [peer_program("lm-eval", "lm_eval"), "run", "--model", "hf", "--device", "cpu", "--log_samples"]
        command += ["--model_args", lm_eval_model_args(model_path(), folder), "--output_path", work_dir]
        command += ["--tasks", ",".join(case.name for case in cases if case.limit == limit), "--limit", limit]
        if chat:
            command.append("--apply_chat_template")
        measure(command, folder)
    for case in cases:
        work_dir = work_dirs[case.limit]
        samples = {}
        # A document has a line for each filter.
        for line in map(json.loads, read_latest(work_dir, f"*/samples_{case.name}_2*.jsonl").splitlines()):
            sample = samples.setdefault(line["doc_id"], lm_eval_sample(line))
            sample["scores"] += [line[metric] for metric in line["metrics"] if metric != "perplexity"]
        totals = json.loads(read_latest(work_dir, "*/results_*.json"))["results"][case.name]
        yield Outcome(list(samples.values()), 100 * totals.get("acc,none", totals.get("exact_match,strict-match")))


def lm_eval_sample(line):
    replies = [repeats[0] for repeats in line["resps"]]
    prompt = next(iter(line["arguments"].values()))["arg_0"]
    if isinstance(replies[0], str):
        return {"prompt": prompt, "response": replies[0], "logprobs": [], "scores": []}
    return {"prompt": prompt, "logprobs": [float(logprob) for logprob, _ in replies], "scores": []}


def run_bridge(folder, tool, cases, *, chat):
    """Run the cases through `compass run`, and yield the outcome of each."""
    model = {"name": "m", "backend": "transformers", "model": model_path(), "chat": chat}
    model["options"] = {"dtype": "float32"}
    tokenizer = None
    if tool == "opencompass":
        model["generation"] = {"max_tokens": MAX_TOKENS}
        tokenizer = PreTrainedTokenizerFast.from_pretrained(model_path())
    datasets = [{"name": f"{tool}:{case.name}", "first": case.limit} for case in cases]
    work_dir = folder / f"compass-{tool}-{chat}"
    (folder / "spec.json").write_text(json.dumps({"work_dir": str(work_dir), "models": [model], "datasets": datasets}))
    variables = {f"COMPASS_{tool.upper()}_PYTHON": str(peer_program(tool.replace("_", "-"), "python"))}
    measure([*COMPASS, "run", "spec.json"], folder, COMPASS_DATA_CACHE=str(folder), **variables)
    run = find_run(str(work_dir))
    summary_rows = json.loads((run.location / "summary/summary.json").read())["rows"]
    for dataset in datasets:
        totals = [row for row in summary_rows if row["dataset"] == dataset["name"]]
        lines = sample_lines(RunReader(run), dataset=dataset["name"])
        yield Outcome([bridge_sample(line, tokenizer, len(totals)) for line in lines], totals[0]["score"])


def bridge_sample(line, tokenizer, metric_count):
    """Bring a line of `compass samples` into the tools' form. `tokenizer` is given for OpenCompass only."""
    options = line.get("options", [])
    texts = [line["prompt"] + option["text"] for option in options]
    logprobs = [option["logprob"] for option in options]
    if tokenizer and options:
        # We show the mean over the tokens that have a loss. OpenCompass also counts the first.
        lengths = map(len, tokenizer(texts)["input_ids"])
        logprobs = [logprob * (length - 1) / length for logprob, length in zip(logprobs, lengths, strict=True)]
    # An unanswered sample shows one 0, which it earns in each metric.
    scores = list(line["scores"].values()) if "scores" in line else [line["score"]] * metric_count
    # Where a reply holds no answer, we show null and OpenCompass an empty text.
    return line | {"texts": texts, "logprobs": logprobs, "scores": scores, "extracted": line["extracted"] or ""}


def compare_case(tool, case, ours, theirs):
    """Print the case's row of the table and any differences, and return whether the two sides agree."""
    all_gaps = []
    equal = 0
    for our_sample, their_sample in zip(ours.samples, theirs.samples, strict=True):
        pairs = zip(our_sample["logprobs"], their_sample["logprobs"], strict=True)
        gaps = [abs(our_logprob - their_logprob) for our_logprob, their_logprob in pairs]
        all_gaps += gaps
        differing = [key for key in their_sample if key != "logprobs" and our_sample[key] != their_sample[key]]
        for key in differing:
            print(
                f"#{our_sample['index']} {key}: {our_sample[key]!r} here, {their_sample[key]!r} there", file=sys.stderr
            )
        if not differing and max(gaps, default=0) < MAX_LOGPROB_GAP:
            equal += 1
    cells = [
        f"`{tool}:{case.name}`",
        "chat" if case.chat else "base",
        f"{equal} of {len(ours.samples)}",
        f"{max(all_gaps):.1e}" if all_gaps else "",
        f"{ours.score:.2f}",
        f"{theirs.score:.2f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return equal == len(ours.samples) and abs(ours.score - theirs.score) < 1e-6


def compare(folder, tools):
    """Print the table of docs/bridges.md, and return whether every case agrees."""
    lay_out_data(folder)
    print("| Dataset | Model | Equal samples | Largest gap | Score here | Score there |\n|---|---|---|---|---|---|")
    agreements = []
    for tool in tools:
        run_tool = run_opencompass if tool == "opencompass" else run_lm_eval
        for chat in (False, True):
            cases = [case for case in CASES[tool] if case.chat == chat]
            our_outcomes = run_bridge(folder, tool, cases, chat=chat)
            for case, ours, theirs in zip(cases, our_outcomes, run_tool(folder, cases, chat), strict=True):
                agreements.append(compare_case(tool, case, ours, theirs))
    return all(agreements)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--folder", type=Path, help="keeps the runs, and reuses the tools' finished ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.folder or Path(temporary)).absolute()
        if not compare(folder, arguments.only):
            sys.exit(1)


if __name__ == "__main__":
    main()
