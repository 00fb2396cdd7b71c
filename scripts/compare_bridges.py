"""Compares each sample's result through the bridges with that of OpenCompass and of lm-evaluation-harness alone.

    python -m scripts.compare_bridges [--only opencompass] [--saved-tokenizer] [--folder KEEP_IT_HERE]

Each tool gets an environment under COMPASS_BENCH_DIR, and runs its own unchanged definitions through its own command
line. Their data comes from COMPASS_DATA_DIR, laid out where they look for it.
"""

import argparse
import functools
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from transformers import AutoTokenizer

from airflow_compass.results.reader import RunReader
from airflow_compass.results.samples import sample_lines
from airflow_compass.store import find_run
from benchmarks.measuring import COMPASS, measure, model_folder, peer_program
from scripts.compare_with_lm_eval import documents

MAX_TOKENS = 32
"""Where a definition sets none."""
LARGEST_GAP = 1e-3

smollm2 = functools.cache(model_folder)


@dataclass(frozen=True)
class Case:
    name: str
    chat: bool
    limit: int
    module: str = ""


OPENCOMPASS = [
    Case("gsm8k_gen", True, 4, "gsm8k"),
    Case("ARC_c_gen", True, 16, "ARC_c"),
    Case("ARC_c_gen", False, 16, "ARC_c"),
    Case("ARC_e_ppl", False, 32, "ARC_e"),
    Case("SuperGLUE_COPA_ppl", False, 32, "SuperGLUE_COPA"),
]
LM_EVAL = [
    Case("gsm8k", False, 4),
    Case("winogrande", False, 32),
    Case("lambada_openai", False, 32),
    Case("arc_easy", False, 32),
    Case("arc_easy", True, 32),
]
CONFIG = """
from mmengine.config import read_base
from opencompass.models import {kind}
with read_base():
{imports}
datasets = []
for own, limit in [{pairs}]:
    own[0]['reader_cfg']['test_range'] = f'[:{{limit}}]'
    datasets += own
del own
models = [dict(type={kind}, abbr='m', path={model!r}, max_out_len={tokens}, batch_size=1, run_cfg=dict(num_gpus=0),
               model_kwargs=dict(torch_dtype='torch.float32', device_map='cpu'))]
"""


def lay_out_data(folder):
    data = Path(os.environ["COMPASS_DATA_DIR"], "github")
    gsm8k = data / "openai/grade-school-math/grade_school_math/data"
    suite = data / "FormulaMonks/llm-benchmarker-suite/data"
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name, source in {"gsm8k": gsm8k, "ARC": suite / "ARC", "SuperGLUE": suite / "SuperGLUE"}.items():
        if not (folder / "data" / name).exists():
            (folder / "data" / name).symlink_to(source)
    # The datasets library takes a local folder of a repository's name for that repository.
    repositories = {
        "openai/gsm8k": ("main", {split: (gsm8k / f"{split}.jsonl").read_text() for split in ("train", "test")}),
        "allenai/winogrande": ("winogrande_xl", _splits("winogrande")),
        "allenai/ai2_arc": ("ARC-Easy", _splits("arc_easy")),
        "EleutherAI/lambada_openai": ("default", _splits("lambada_openai")),
    }
    for repository, (config, splits) in repositories.items():
        (folder / repository).mkdir(parents=True, exist_ok=True)
        for split, text in splits.items():
            (folder / repository / f"{split}.jsonl").write_text(text)
        files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
        card = json.dumps([{"config_name": config, "data_files": files}])
        (folder / repository / "README.md").write_text(f"---\nconfigs: {card}\n---\n")


def _splits(task):
    return dict.fromkeys(("train", "validation", "test"), "".join(json.dumps(row) + "\n" for row in documents(task)))


def opencompass_alone(folder, cases, chat):
    """For each case, each sample's prompts, reply, losses and scores."""
    names = [f"{case.module.removeprefix('SuperGLUE_')}_datasets" for case in cases]
    imports = [
        f"    from opencompass.configs.datasets.{case.module}.{case.name} import {name}"
        for case, name in zip(cases, names, strict=True)
    ]
    pairs = ", ".join(f"({name}, {case.limit})" for case, name in zip(cases, names, strict=True))
    kind = "HuggingFacewithChatTemplate" if chat else "HuggingFaceBaseModel"
    text = CONFIG.format(kind=kind, imports="\n".join(imports), pairs=pairs, model=smollm2(), tokens=MAX_TOKENS)
    (folder / "config.py").write_text(text)
    work = folder / f"opencompass-{kind}"
    if not list(work.glob("*/summary")):
        command = [peer_program("opencompass", "opencompass"), "config.py", "--debug", "-w", work]
        measure(command, folder, COMPASS_DATA_CACHE=str(folder))
    for case in cases:
        label = case.module.removeprefix("SuperGLUE_").replace("_", "-")
        predictions, results = (
            json.loads(max(work.glob(f"*/{part}/m/{label}.json")).read_text()) for part in ("predictions", "results")
        )
        found = [
            _opencompass_sample(own, results["details"], position) for position, own in enumerate(predictions.values())
        ]
        yield found, results["accuracy"]


def _opencompass_sample(prediction, details, position):
    if isinstance(details, list):
        extracted, right = details[position]["pred"][0], details[position]["correct"][0]
    else:
        extracted = details[str(position)]["predictions"]
        right = extracted == details[str(position)]["references"]
    labels = [own for key, own in prediction.items() if key.startswith("label: ")]
    return {
        "response": None if labels else prediction["prediction"],
        "texts": [own["prompt"] for own in labels],
        "numbers": [-own["PPL"] for own in labels],
        "extracted": extracted,
        "scores": [float(right)],
    }


def lm_eval_alone(folder, cases, chat):
    for limit in dict.fromkeys(case.limit for case in cases):
        work = folder / f"lm_eval-{chat}-{limit}"
        tasks = ",".join(case.name for case in cases if case.limit == limit)
        command = [peer_program("lm-eval", "lm_eval"), "run", "--model", "hf", "--device", "cpu", "--log_samples"]
        command += ["--model_args", f"pretrained={smollm2()},dtype=float32", "--output_path", work]
        if not work.exists():
            measure([*command, "--tasks", tasks, "--limit", limit, *["--apply_chat_template"] * chat], folder)
    for case in cases:
        work = folder / f"lm_eval-{chat}-{case.limit}"
        samples = {}
        for line in map(json.loads, max(work.glob(f"*/samples_{case.name}_2*.jsonl")).read_text().splitlines()):
            # A line for each filter.
            own = samples.setdefault(line["doc_id"], _lm_eval_sample(line))
            own["scores"] += [line[metric] for metric in line["metrics"] if metric != "perplexity"]
        totals = json.loads(max(work.glob("*/results_*.json")).read_text())["results"][case.name]
        yield list(samples.values()), 100 * totals.get("acc,none", totals.get("exact_match,strict-match"))


def _lm_eval_sample(line):
    replies, arguments = [own[0] for own in line["resps"]], list(line["arguments"].values())
    if isinstance(replies[0], str):
        return {"prompt": arguments[0]["arg_0"], "response": replies[0], "numbers": [], "scores": []}
    return {"prompt": arguments[0]["arg_0"], "numbers": [float(own[0]) for own in replies], "scores": []}


def tokenizer_as_saved(folder):
    """transformers 5 rebuilds SmolLM2's tokenizer without its rule for digits. Version 4 keeps it."""
    (folder / "tokenizer").mkdir(exist_ok=True)
    shutil.copyfile(Path(smollm2(), "tokenizer.json"), folder / "tokenizer/tokenizer.json")
    config = json.loads(Path(smollm2(), "tokenizer_config.json").read_text())
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps(config))
    return str(folder / "tokenizer")


def through_the_bridge(folder, tool, cases, chat, saved_tokenizer):
    model = {"name": "m", "backend": "transformers", "model": smollm2(), "chat": chat}
    model |= {"options": {"dtype": "float32"}, "generation": {"max_tokens": MAX_TOKENS} if cases[0].module else {}}
    if saved_tokenizer and tool == "opencompass":
        model["tokenizer"] = tokenizer_as_saved(folder)
    datasets = [{"name": f"{tool}:{case.name}", "first": case.limit} for case in cases]
    work = folder / f"compass-{tool}-{chat}"
    (folder / "spec.json").write_text(json.dumps({"work_dir": str(work), "models": [model], "datasets": datasets}))
    variables = {f"COMPASS_{tool.upper()}_PYTHON": str(peer_program(tool.replace("_", "-"), "python"))}
    measure([*COMPASS, "run", "spec.json"], folder, COMPASS_DATA_CACHE=str(folder), **variables)
    tokenizer = AutoTokenizer.from_pretrained(model.get("tokenizer", smollm2())) if tool == "opencompass" else None
    run = find_run(str(work))
    rows = json.loads((run.location / "summary/summary.json").read())["rows"]
    for dataset in datasets:
        totals = [row for row in rows if row["dataset"] == dataset["name"]]
        lines = [
            _our_sample(line, tokenizer, len(totals)) for line in sample_lines(RunReader(run), dataset=dataset["name"])
        ]
        yield lines, totals[0]["score"]


def _our_sample(line, tokenizer, metrics):
    options = line.get("options", [])
    texts, numbers = [line["prompt"] + own["text"] for own in options], [own["logprob"] for own in options]
    if tokenizer and options:
        # We show the mean over the tokens that have a loss. OpenCompass also counts the first.
        lengths = map(len, tokenizer(texts)["input_ids"])
        numbers = [number * (length - 1) / length for number, length in zip(numbers, lengths, strict=True)]
    # An unanswered sample shows one 0, which it earns in each metric.
    scores = list(line["scores"].values()) if "scores" in line else [line["score"]] * metrics
    # Where a reply holds no answer, we show null and OpenCompass an empty text.
    return line | {"texts": texts, "numbers": numbers, "scores": scores, "extracted": line["extracted"] or ""}


def compare(folder, tools, saved_tokenizer):
    lay_out_data(folder)
    print("| Dataset | Model | Equal samples | Largest gap | Score here | Score there |\n|---|---|---|---|---|---|")
    all_equal = True
    for tool in tools:
        every, alone = (OPENCOMPASS, opencompass_alone) if tool == "opencompass" else (LM_EVAL, lm_eval_alone)
        for chat in (False, True):
            cases = [case for case in every if case.chat == chat]
            bridged = through_the_bridge(folder, tool, cases, chat, saved_tokenizer)
            results = zip(cases, bridged, alone(folder, cases, chat), strict=True)
            for case, (ours, our_score), (theirs, their_score) in results:
                gaps, equal = [], 0
                for own, other in zip(ours, theirs, strict=True):
                    own_gaps = [abs(a - b) for a, b in zip(own["numbers"], other["numbers"], strict=True)]
                    differing = [key for key in other if key != "numbers" and own[key] != other[key]]
                    equal += not differing and max(own_gaps, default=0) < LARGEST_GAP
                    gaps += own_gaps
                    for key in differing:
                        print(f"#{own['index']} {key}: {own[key]!r} here, {other[key]!r} there", file=sys.stderr)
                all_equal &= equal == len(ours) and abs(our_score - their_score) < 1e-6
                cells = [f"`{tool}:{case.name}`", "chat" if chat else "base", f"{equal} of {len(ours)}"]
                cells += [f"{max(gaps):.1e}" if gaps else "", f"{our_score:.2f}", f"{their_score:.2f}"]
                print(f"| {' | '.join(cells)} |", flush=True)
    return all_equal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=("opencompass", "lm_eval"), default=["opencompass", "lm_eval"])
    parser.add_argument("--folder", type=Path, help="keeps the runs, and reuses the tools' finished ones")
    parser.add_argument("--saved-tokenizer", action="store_true", help="cut text as OpenCompass's transformers does")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not compare((given.folder or Path(temporary)).absolute(), given.only, given.saved_tokenizer))
